"""A small, good file of each kind that is read, and ways to damage and to read it."""

import functools
import gzip
import io
import json
import re
import struct
import tarfile
import warnings
import zipfile
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import tifffile

from helpers import encode, noise
from imagenorm import Image
from imagenorm.config import Data
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve
from imagenorm.sources.samples import first_headers

RGB, RGBA, GREY, STACK = noise(18, 20, 3), noise(18, 20, 4), noise(18, 20), noise(3, 6, 8, 3)
PALETTE = PIL.Image.fromarray(RGB).quantize(16)
PYDICOM = Path(pydicom.__file__).parent / "data" / "test_files"  # Its own loader may download.
OTHER_TAGS = [274, 320, 332, 339, 42113]  # Orientation, palette, inks, sample format and nodata.
OTHER_ELEMENTS = ["NumberOfFrames", "PixelPaddingValue", "ModalityLUTSequence", "SharedFunctionalGroupsSequence"]


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tiff(*pages, **options):
    def write(file):
        with tifffile.TiffWriter(
            file, **{key: options.pop(key) for key in {"bigtiff", "imagej", "ome"} & {*options}}
        ) as out:
            for page in pages:
                out.write(page, **({"subfiletype": 4, "photometric": "mask"} if page.dtype == bool else options))

    return written(write)


def hdf5(**options):
    def write(file):
        with h5py.File(file, "w") as root:
            root.create_dataset("images", data=STACK, **options).attrs["_FillValue"] = 7
            root["labels"], root["site"] = [0, 1, 0], ["a", "b", "c"]

    return written(write)


def dicom(pixels, syntax=pydicom.uid.ExplicitVRLittleEndian, colours="MONOCHROME2", **elements):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.Modality = pydicom.uid.CTImageStorage, "1.2.3", "CT"
    file.SOPInstanceUID = "1.2.3.4"
    file.set_pixel_data(pixels, colours, 12, generate_instance_uid=False)
    file.ImagePositionPatient, file.ImageOrientationPatient = [0, 0, 2.5], [1, 0, 0, 0, 1, 0]
    file.update({"RescaleSlope": 2, "RescaleIntercept": -1024, **elements})
    file.file_meta.TransferSyntaxUID = syntax
    if syntax == pydicom.uid.JPEGLosslessSV1:
        frame = imagecodecs.jpeg8_encode(pixels.view(np.uint16), lossless=True, bitspersample=12)
        file.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
    return written(lambda buffer: file.save_as(buffer, enforce_file_format=True))


def _item(**elements):
    item = pydicom.Dataset()
    item.update(elements)
    return item


def zipped(members, method=zipfile.ZIP_DEFLATED):
    def write(file):
        with zipfile.ZipFile(file, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, method)

    return written(write)


def tarred(members, mode="w"):
    def write(file):
        with tarfile.open(fileobj=file, mode=mode) as archive:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))

    return written(write)


def npy(array):
    return written(lambda file: np.save(file, array))


def _parquet():
    described = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    table = pa.table({"image": [{"bytes": encode(x)} for x in STACK[:, :2]], "label": [0, 1, 0], "site": [*"abc"]})
    table = table.replace_schema_metadata({"huggingface": json.dumps(described)})
    return written(lambda file: pq.write_table(table, file, compression="none"))


@functools.cache
def specimens():
    """The content of each file, by its name."""
    scan, volume = (noise(3, 4, 5, dtype=np.uint16) // 32).astype(np.int16), noise(4, 5, 6, dtype=np.int16)
    nifti = nibabel.Nifti1Image(volume, np.eye(4))
    nifti.header.set_slope_inter(2, -3)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    frames = [
        _item(
            PlanePositionSequence=[_item(ImagePositionPatient=[0, 0, depth])],
            PixelValueTransformationSequence=[_item(RescaleSlope=depth + 1, RescaleIntercept=0)],
        )
        for depth in range(3)
    ]
    table = _item(LUTDescriptor=[4, 0, 16], LUTData=bytes(range(8)))
    palette = {
        f"{colour}PaletteColorLookupTable{part}": value
        for colour in ("Red", "Green", "Blue")
        for part, value in {"Descriptor": [4, 0, 16], "Data": bytes(range(8))}.items()
    }
    members = {"1.png": encode(STACK[0]), "1.cls": b"1", "2.png": encode(STACK[1]), "2.cls": b"0"}
    arrays = {"x.npy": npy(STACK), "y.npy": npy(np.arange(3)), "site.npy": npy(np.array([*"abc"]))}
    return {
        "rgb.jpg": encode(RGB, "JPEG", exif=exif),
        "cmyk.jpg": encode(PIL.Image.fromarray(RGB).convert("CMYK"), "JPEG", progressive=True),
        "rgba.png": encode(RGBA[:4]),
        "palette.png": encode(PALETTE),
        "rgb.bmp": encode(RGB[:4], "BMP"),
        "palette.bmp": encode(PALETTE, "BMP"),
        "palette.gif": encode(PALETTE, "GIF"),
        "rgb.webp": encode(RGB, "WEBP"),
        "rgba.avif": encode(RGBA, "AVIF", exif=exif),
        "rgba.heic": written(pillow_heif.from_pillow(PIL.Image.fromarray(RGBA)).save),
        "rgba.jp2": encode(RGBA[:8, :8], "JPEG2000"),
        "grey.j2k": encode(GREY[:8, :8], "JPEG2000", no_jp2=True),
        "pillow.tif": encode(RGBA[:4], "TIFF", exif=exif),
        "palette.tif": encode(PALETTE, "TIFF", compression="tiff_lzw"),
        "cmyk.tif": encode(PIL.Image.fromarray(RGB[:4]).convert("CMYK"), "TIFF"),
        "bits.tif": encode(GREY > 99, "TIFF"),
        "tiles.tif": tiff(RGB // 99, tile=(16, 16), compression="zlib", predictor=True),
        "jpeg.tif": tiff(RGB, compression="jpeg", metadata=None),
        "planes.tif": tiff(STACK[..., 0], photometric="rgb", planarconfig="separate", bigtiff=True, rowsperstrip=2),
        "nodata.tif": tiff(noise(4, 5, dtype=np.float32), extratags=[(42113, "s", 0, "-3.4028235e+38")]),
        "masked.tif": tiff(RGB[:4], GREY[:4] > 9, metadata=None),
        "imagej.tif": tiff(STACK[..., 0], imagej=True, metadata={"axes": "CYX"}),
        "ome.tif": tiff(STACK[:2, ..., 0], ome=True, metadata={"axes": "CYX", "UUID": "0"}),
        "stack.npy": npy(STACK),
        "fortran.npy": npy(np.asfortranarray(STACK)),
        "stored.npz": zipped(arrays, zipfile.ZIP_STORED),
        "deflated.npz": zipped(arrays),
        "plain.h5": hdf5(),
        "chunks.h5": hdf5(chunks=(1, 3, 8, 3), compression="gzip"),
        "first.nii": nifti.to_bytes(),
        "second.nii": nibabel.Nifti2Image(volume, np.eye(4)).to_bytes(),
        "first.nii.gz": gzip.compress(nifti.to_bytes(), mtime=0),
        "padding.dcm": dicom(scan[0], PixelPaddingValue=-2000, PixelPaddingRangeLimit=-1000),
        "implicit.dcm": dicom(scan[0], pydicom.uid.ImplicitVRLittleEndian, "MONOCHROME1"),
        "deflated.dcm": dicom(scan[0], pydicom.uid.DeflatedExplicitVRLittleEndian),
        "lossless.dcm": dicom(scan[0], pydicom.uid.JPEGLosslessSV1),
        "enhanced.dcm": dicom(scan, PerFrameFunctionalGroupsSequence=frames),
        "table.dcm": dicom(scan[0].view(np.uint16), colours="MONOCHROME1", ModalityLUTSequence=[table]),
        "palette.dcm": dicom(scan[0].view(np.uint16), colours="PALETTE COLOR", **palette),
        "rle.dcm": (PYDICOM / "SC_rgb_rle_2frame.dcm").read_bytes(),
        "jpeg.dcm": (PYDICOM / "SC_rgb_jpeg_dcmtk.dcm").read_bytes(),
        "deflated.zip": zipped(members),
        "bzip2.zip": zipped(members, zipfile.ZIP_BZIP2),
        "plain.tar": tarred(members)[:5120],
        "gzip.tar.gz": gzip.compress(tarred(members), mtime=0),
        "lzma.tar.xz": tarred(members, "w:xz"),
        "hub.parquet": _parquet(),
    }


def damaged(whole, random):
    """Cut off, or with a few bytes changed, added or lost. Long runs of zeros, which mean little, are mostly spared."""
    if random.random() < 0.1:
        return whole[: random.randrange(len(whole))]
    data = bytearray(whole)
    for _ in range(random.choice([1, 1, 1, 2, 3, 6])):
        at = random.randrange(min(len(data), random.choice([400, len(data)])))
        at = min(at + max(re.match(b"\0*", data[at:]).end() - 8, 0), len(data) - 1)
        small, large = bytes([random.randrange(18)]), random.choice([b"\xff", b"\x7f", b"\x80", b"\xff" * 4, bytes(4)])
        text = random.choice([b"-", b"9", b"\\", b"US", b"SS", b"DS", b"FD", b"SQ", b"OB", b"LO", b"UN"])
        new = random.choice(
            [small, small, large, text, random.randbytes(1), bytes([data[at] ^ 1 << random.randrange(8)])]
        )
        data[at : at + (len(new) if random.random() < 0.95 else random.randrange(3))] = new
    return bytes(data)


def with_odd_tag(whole, random):
    """Gives one tag of a TIFF's first page, or one element of a DICOM file, another type, length or value."""
    number = random.choice([0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 64, 255, 30000])
    if whole.startswith(b"II*"):
        data, (start,) = bytearray(whole), struct.unpack_from("<I", whole, 4)
        at = start + 2 + 12 * random.randrange(struct.unpack_from("<H", whole, start)[0])
        fields = list(struct.unpack_from("<HHII", whole, at))
        odd = [
            random.choice(sorted(tifffile.TIFF.TAG_ATTRIBUTES) + OTHER_TAGS),
            random.randrange(1, 13),
            number,
            number,
        ]
        for index in random.sample(range(4), random.choice([1, 1, 2, 3])):
            fields[index] = odd[index]
        struct.pack_into("<HHII", data, at, *fields)
        return bytes(data)
    file = pydicom.dcmread(io.BytesIO(whole))
    items = [item for element in file.iterall() if element.VR == "SQ" for item in element.value]
    holder = random.choice([file, random.choice([file, *items])])
    tag = random.choice([element.tag for element in holder if 0x20 <= element.tag.group <= 0x5200] + OTHER_ELEMENTS)
    kind, value = random.choice(
        [
            ("US", number), ("US", number), ("US", [number] * random.choice([2, 3, 6])), ("US", None), ("SS", -number),
            ("FD", random.choice([np.nan, np.inf, 1e300, 0.5])), ("IS", number), ("OB", bytes([255] * (number % 99))),
            ("SQ", [_item()] * (number % 3)), ("LO", ["a"] * random.choice([1, 3, 6])), ("UV", 2**64 - 1),
            ("CS", random.choice(["RGB", "PALETTE COLOR", "YBR_FULL_422", "MONOCHROME1"])),
        ]
    )  # fmt: skip
    holder.add_new(tag, kind, value)
    return written(file.save_as)


def read(path, **options):
    """Lists and decodes a source as the commands do. Returns what is decoded and what is skipped."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = Data(data=str(path), image=Image(max_pixels=100_000, **options))
        catalog = resolve(data).catalog
        how = SourcePass({name: data.feature(name) for name in catalog.features})
        first_headers(catalog.chunks, how.declared)
        items = list(how.read(catalog.chunks))
        return list(how.with_headers_of(items).decode(items, tiles=True))
