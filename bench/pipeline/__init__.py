"""The five stages of `dvc.yaml`, what they hand each other, and DVC's views."""
