"""A module or folder for each on-disk layout. Any that is here is found.

Each has:
- `LOOKS_LIKE`, a few words for messages;
- `recognise(root) -> bool`;
- `read(root, manifest, problems) -> Takes`. Its scans may bring their graphs.

It may have:
- `attach_labels(dataset, named, problems) -> Dataset`, if its labels lie apart and `--labels` can name them;
- `room_settings(dataset) -> dict`, the settings that follow from the recordings;
- `MANIFEST`, the name of its built-in manifest;
- `IS_SPARSE`, if only some seconds are labelled. `read` then gets `past_scans`, the number to list before each;
- `recognise_labels(file)` and `require_labels(path, manifest)`, if predictions can be scored against its label files;
- `assumptions(dataset, problems)`, the lines that `check` adds about what is not known for sure of its files;
- `IS_LAST_RESORT`, if it could take another layout's files for its own;
- `LABEL_ADVICE` and `CALIBRATION_FILE`, which tell users where the labels and a camera's calibration belong.
"""
