"""The Linux host: its programs, packages, files, KVM and privileges."""
