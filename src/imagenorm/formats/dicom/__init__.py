"""Reads DICOM files and series. Nothing that could identify a patient is read, and pydicom's messages are withheld."""
