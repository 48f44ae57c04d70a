{% include "sort.js" %}
{% include "narrow.js" %}
{% include "copy.js" %}
