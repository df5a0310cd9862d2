"""A module for each command, with `add_arguments` and `run`. Each checks its input before it imports anything slow."""

COMMANDS = {
    "inspect": "show how a data set is understood, without decoding it",
    "stats": "measure images, or merge saved statistics",
    "run": "run the TFX pipeline on this machine",
    "predict": "run a pushed model over images",
    "clean": "free the disk of what the newest run does not need",
    "compile": "compile the pipeline for Kubeflow Pipelines v2",
    "serve": "serve a pushed model over HTTP",
    "export": "hand the preprocessing, or the whole model, to another runtime",
    "check": "tell whether a client preprocesses as the served model does, and why not",
    "report": "write report.html for a run, or preview a config's steps",
    "compare": "tell whether two data sets differ, and why",
    "init": "write a starter config for the data in a folder",
    "overrides": "print the path of the uv overrides that install TFX on glibc older than 2.39",
}
