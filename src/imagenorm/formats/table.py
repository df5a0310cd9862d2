"""The table of file formats: how each is recognised, and what reads it. The first row that matches is used."""

import functools

from imagenorm.formats import encoded, hdf5, jpeg2000, netpbm, nifti, npy, phone_photos
from imagenorm.formats.dicom import reader as dicom
from imagenorm.formats.protocol import Format
from imagenorm.formats.tiff import reader as tiff

_photo = functools.partial(Format, read=encoded.read, in_graph=True, declared_shape=encoded.declared_shape)
_phone = functools.partial(Format, declared_shape=phone_photos.declared_shape)
# Without the preamble, a file begins with an element of group 2 or 8, and soon names its class by a standard UID.
_DICOM = rb".{128}DICM|[\x02\x08]\0.{6,400}1\.2\.840\.10008\."

FORMATS = [
    _photo("JPEG", rb"\xff\xd8\xff", ("jpg", "jpeg", "jpe", "jfif")),
    _photo("PNG", rb"\x89PNG", ("png",)),
    _photo("GIF", rb"GIF8[79]a", ("gif",)),
    _photo("BMP", rb"BM.{13}\0\0\0", ("bmp",)),
    _photo("WebP", rb"RIFF....WEBP", ("webp",)),
    # A DICOM file may begin as a TIFF does.
    Format("DICOM", _DICOM, ("dcm", "dicom"), dicom.read, extra="dicom", is_scan=True, study_role=dicom.study_role),
    Format("camera raw", rb"II\*\0.{4}CR\x02|....ftypcrx ", ("dng", "cr2", "cr3", "nef", "arw")),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", ("tif", "tiff"), tiff.read, companions=(".msk", ".ovr", ".aux.xml")),
    Format("NPY", rb"\x93NUMPY", ("npy",), npy.read),
    Format(
        "NIfTI", rb".{344}n\+1\0|....n\+2\0", ("nii", "nii.gz"), nifti.read, extra="nifti", is_scan=True, gzipped=True
    ),
    Format(
        "HDF5",
        rb"(.{512})?\x89HDF\r\n\x1a\n",
        ("h5", "hdf5", "nc", "nc4"),
        hdf5.read,
        extra="hdf5",
        members=hdf5.members,
    ),
    _phone("AVIF", rb"....ftyp(avi[fs]|m[is]f1.{4}(....){0,4}avi[fs])", ("avif",), phone_photos.read_avif),
    _phone(
        "HEIC", rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", ("heic", "heif", "hif"), phone_photos.read_heic, extra="heic"
    ),
    Format(
        "JPEG 2000",
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        ("jp2", "j2k", "jpf", "jpx"),
        jpeg2000.read,
        declared_shape=jpeg2000.declared_shape,
    ),
    Format("Netpbm", rb"P[1-6]\s+(#[^\n]*\s+)*\d+\s+\d+\s", ("ppm", "pgm", "pbm", "pnm"), netpbm.read),
    # These hold pixels too, so they are refused by name and never passed over.
    Format("JPEG XL", rb"\0\0\0\x0cJXL |\xff\x0a", ("jxl",)),
    Format("Photoshop", rb"8BPS", ("psd",)),
    Format("OpenEXR", rb"v/1\x01", ("exr",)),
    Format("Targa", None, ("tga",)),
    Format("Analyze or two-file NIfTI", rb"\x5c\x01\0\0.{344}|\0\0\x01\x5c.{344}", (), gzipped=True),
    Format("NRRD", rb"NRRD000", ("nrrd", "nhdr")),
    Format("MetaImage", rb"ObjectType *= *Image", ("mha", "mhd")),
    Format("MGH", None, ("mgh", "mgz")),
    Format("MRC", rb".{208}MAP [\x11\x44]", ("mrc", "mrcs")),
    Format("FITS", rb"SIMPLE  = ", ("fits",), gzipped=True),
    Format("netCDF 3", rb"CDF[\x01\x02\x05]", ()),
    Format("HDF4", rb"\x0e\x03\x13\x01", ()),
    Format("GRIB", rb"GRIB...[\x01\x02]", ("grib", "grib2")),
    Format("ERDAS Imagine", rb"EHFA_HEADER_TAG", ()),
    Format("MATLAB", rb"MATLAB 5\.0 MAT-file", ()),
    Format("Zeiss CZI", rb"ZISRAWFILE", ("czi",)),
    Format("Nikon ND2", rb"\xda\xce\xbe\x0a", ("nd2",)),
    Format("Leica LIF", None, ("lif",)),
    Format("IDX", rb"\0\0[\x08\x09\x0b-\x0e][\x03\x04]\0", (), gzipped=True),
    Format("video", rb"....ftyp(isom|mp4[12]|qt  )|RIFF....AVI |\x1a\x45\xdf\xa3", ("mp4", "mov", "avi", "mkv")),
]
