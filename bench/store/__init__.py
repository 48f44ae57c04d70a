"""The store: keys, records, atomic files, migrations, and listing and removing runs."""
