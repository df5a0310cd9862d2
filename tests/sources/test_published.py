"""Miniatures of published data sets, laid out as their descriptions say. None may be read wrong without a config."""

import shutil

import pytest

from helpers import cli, stats
from miniatures import Miniature, another, mask, paletted, picture

RGB, HALF = [100] * 3, [127.5]
PHOTO, BINARY = picture(100), mask(255)
FOUR = ["1", "2", "3", "4"]


def grey16(mean):
    return picture(mean, 1, "uint16")


def scan(mean):
    return picture(mean, 1, "int16")


RIGHT = {
    # Photography
    "ImageNet": Miniature(
        ["n01440764 10", "n01440764 22", "n01443537 10", "n01443537 31"],
        {"ILSVRC/Data/CLS-LOC/train/{0}/{0}_{1}.JPEG": PHOTO, "ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_{1}.JPEG": picture(50)},
        {"image": RGB}, 4, 2,
    ),
    "Cats and Dogs": Miniature(
        ["Cat 0", "Cat 1", "Cat 2", "Dog 0", "Dog 1", "Dog 2"], {"PetImages/{0}/{1}.jpg": PHOTO}, {"image": RGB}, 6, 2
    ),
    "CIFAR-100 as files": Miniature(
        ["train 1", "train 2", "tram 3", "tulip 4"],
        {"train/{0}/{1}.png": PHOTO, "test/{0}/{1}.png": picture(50)}, {"image": RGB}, 4, 3,
    ),
    "Oxford-IIIT Pet": Miniature(
        ["Abyssinian_1", "Abyssinian_2", "beagle_1", "beagle_2"],
        {"images/{0}.jpg": PHOTO, "annotations/trimaps/{0}.png": mask(2)}, {"image": RGB, "mask": [1]}, 4,
    ),
    "ADE20K": Miniature(
        FOUR,
        {"images/training/ADE_train_0000{0}.jpg": PHOTO, "annotations/training/ADE_train_0000{0}.png": mask(140),
         "images/validation/ADE_val_0000{0}.jpg": picture(50), "annotations/validation/ADE_val_0000{0}.png": mask(8)},
        {"image": RGB, "mask": [70]}, 4,
    ),
    "DAVIS": Miniature(
        ["bear 00000", "bear 00001", "bus 00000", "bus 00001"],
        {"JPEGImages/480p/{0}/{1}.jpg": PHOTO, "Annotations/480p/{0}/{1}.png": BINARY}, {"image": RGB, "mask": HALF}, 4,
    ),
    # Driving
    "CamVid": Miniature(
        ["0001TP_006690", "0001TP_006720", "0006R0_f00930", "0016E5_00390"],
        {"train/{0}.png": PHOTO, "trainannot/{0}.png": mask(10), "val/v{0}.png": picture(50), "valannot/v{0}.png": mask(4)},
        {"image": RGB, "mask": [5]}, 4,
    ),
    "Cityscapes": Miniature(
        ["aachen 000000", "aachen 000001", "bremen 000000", "bremen 000002"],
        {"leftImg8bit/train/{0}/{0}_{1}_000019_leftImg8bit.png": PHOTO,
         "gtFine/train/{0}/{0}_{1}_000019_gtFine_labelIds.png": mask(26),
         "gtFine/train/{0}/{0}_{1}_000019_gtFine_instanceIds.png": mask(26000, "uint16"),
         "gtFine/train/{0}/{0}_{1}_000019_gtFine_color.png": mask((0, 0, 142)),
         "leftImg8bit/val/lindau/lindau_{1}_000019_leftImg8bit.png": picture(50),
         "gtFine/val/lindau/lindau_{1}_000019_gtFine_labelIds.png": mask(8)},
        {"image": RGB, "mask": [13]}, 4,
    ),
    "KITTI semantics": Miniature(
        FOUR,
        {"training/image_2/00000{0}_10.png": PHOTO, "training/semantic/00000{0}_10.png": mask(26),
         "training/instance/00000{0}_10.png": mask(6656, "uint16"), "training/semantic_rgb/00000{0}_10.png": mask((0, 0, 142)),
         "testing/image_2/00000{0}_10.png": picture(50)},
        {"image": RGB, "mask": [13]}, 4,
    ),
    "BDD100K": Miniature(
        ["0a0a0b1a-7c39d841", "0a0b16e2-93f8c456", "0a0ba96d-7859aaa6", "0b1c3e0d-8bcd6f50"],
        {"bdd100k/images/10k/train/{0}.jpg": PHOTO, "bdd100k/labels/sem_seg/masks/train/{0}.png": mask(18),
         "bdd100k/labels/sem_seg/colormaps/train/{0}.png": mask((0, 0, 142)),
         "bdd100k/images/10k/val/f{0}.jpg": picture(50), "bdd100k/labels/sem_seg/masks/val/f{0}.png": mask(4)},
        {"image": RGB, "mask": [9]}, 4,
    ),
    # Medicine
    "BraTS": Miniature(
        ["001", "002", "003"],
        {f"BraTS2021_{{0}}/BraTS2021_{{0}}_{name}.nii.gz": pixels for name, pixels in
         {"flair": scan(100), "t1": scan(300), "t1ce": scan(500), "t2": scan(900), "seg": mask(4)}.items()},
        {"image": [100, 300, 500, 900], "mask": [2]}, 3,
    ),
    "nnU-Net": Miniature(
        ["001", "002", "003"],
        {"imagesTr/prostate_{0}_0000.nii.gz": scan(100), "imagesTr/prostate_{0}_0001.nii.gz": scan(900),
         "labelsTr/prostate_{0}.nii.gz": mask(2), "imagesTs/prostate_9{0}_0000.nii.gz": scan(50),
         "imagesTs/prostate_9{0}_0001.nii.gz": scan(70)},
        {"image": [100, 900], "mask": [1]}, 3,
    ),
    "LiTS": Miniature(FOUR, {"volume-{0}.nii": scan(300), "segmentation-{0}.nii": mask(2)}, {"image": [300], "mask": [1]}, 4),
    "ISIC 2018": Miniature(
        FOUR,
        {"ISIC2018_Task1-2_Training_Input/ISIC_000000{0}.jpg": PHOTO,
         "ISIC2018_Task1_Training_GroundTruth/ISIC_000000{0}_segmentation.png": BINARY,
         "ISIC2018_Task1-2_Validation_Input/ISIC_001000{0}.jpg": picture(50),
         "ISIC2018_Task1_Validation_GroundTruth/ISIC_001000{0}_segmentation.png": mask(8)},
        {"image": RGB, "mask": HALF}, 4,
    ),
    "BUSI": Miniature(
        ["benign 1", "benign 2", "malignant 1", "malignant 2"],
        {"{0}/{0} ({1}).png": PHOTO, "{0}/{0} ({1})_mask.png": BINARY}, {"image": RGB, "mask": HALF}, 4,
    ),
    "Kvasir-SEG": Miniature(
        ["cju0qkwl35piu", "cju0qoxqj9q6s", "cju0qx73cjw57"],
        {"images/{0}.jpg": PHOTO, "masks/{0}.jpg": BINARY}, {"image": RGB, "mask": HALF}, 3,
    ),
    # Microscopy
    "RxRx1": Miniature(
        ["HEPG2-01 B02", "HEPG2-01 B03", "HEPG2-02 B02", "HEPG2-02 C04"],
        {f"images/{{0}}/Plate1/{{1}}_s{site}_w{w}.tif": picture(40 * w, 1) for site in (1, 2) for w in (1, 2, 3)},
        {"image": [40, 80, 120]}, 8,
    ),
    "BBBC021": Miniature(
        ["B02 A1", "B03 7B", "C02 0C"],
        {f"Week1_22123/Week1_150607_{{0}}_s1_w{w}{{1}}{w}47158-AC76-4844-8431-E6A954BD1174.tif": grey16(1000 * w) for w in (1, 2, 4)},
        {"image": [1000, 2000, 4000]}, 3,
    ),
    "Opera Phenix": Miniature(
        ["r01c01", "r01c02", "r02c01"],
        {f"Images/{{0}}f01p01-ch{c}sk1fk1fl1.tiff": grey16(1000 * c) for c in (1, 2)}, {"image": [1000, 2000]}, 3,
    ),
    "Cellpose": Miniature(
        ["000", "001", "002"],
        {"train/{0}_img.png": PHOTO, "train/{0}_masks.png": mask(90, "uint16"),
         "test/{0}_img.png": picture(50), "test/{0}_masks.png": mask(8, "uint16")},
        {"image": RGB, "mask": [45]}, 3,
    ),
    # Remote sensing
    "EuroSAT": Miniature(
        ["Forest 1", "Forest 2", "River 1", "River 2"], {"{0}/{0}_{1}.tif": picture(1000, 13, "uint16")}, {"image": [1000] * 13}, 4, 2
    ),
    "Inria": Miniature(
        ["austin1", "austin2", "vienna1"],
        {"train/images/{0}.tif": PHOTO, "train/gt/{0}.tif": BINARY, "test/images/new{0}.tif": picture(50)},
        {"image": RGB, "mask": HALF}, 3,
    ),
    "LoveDA": Miniature(
        ["Urban 1", "Urban 2", "Rural 3", "Rural 4"],
        {"Train/{0}/images_png/{1}.png": PHOTO, "Train/{0}/masks_png/{1}.png": mask(6),
         "Val/{0}/images_png/9{1}.png": picture(50), "Val/{0}/masks_png/9{1}.png": mask(2)},
        {"image": RGB, "mask": [3]}, 4,
    ),
    "38-Cloud": Miniature(
        ["1_1_by_1", "2_1_by_2", "3_1_by_3"],
        {f"train_{band}/{band}_patch_{{0}}_LC08_L1TP_002053.TIF": pixels for band, pixels in
         {"red": grey16(1000), "green": grey16(2000), "blue": grey16(3000), "nir": grey16(4000), "gt": BINARY}.items()},
        {"image": [1000, 2000, 3000, 4000], "mask": HALF}, 3,
    ),
    "Sen1Floods11": Miniature(
        ["Bolivia_103757", "Bolivia_129334", "Ghana_1033830"],
        {"S1Hand/{0}_S1Hand.tif": picture(-12, 2, "float32"), "LabelHand/{0}_LabelHand.tif": mask(2, "int16")},
        {"image": [-12, -12], "mask": [1]}, 3,
    ),
    "Potsdam": Miniature(
        ["2_10", "2_11", "3_10"],
        {"2_Ortho_RGB/top_potsdam_{0}_RGB.tif": PHOTO, "5_Labels_all/top_potsdam_{0}_label.tif": mask((0, 0, 254))},
        {"image": RGB, "mask": [0, 0, 127]}, 3,
    ),
}  # fmt: skip

ASKED = {
    "MVTec AD": Miniature(
        ["000", "001", "002", "003"],
        {"bottle/train/good/{0}.png": PHOTO, "bottle/test/good/{0}.png": picture(50),
         "bottle/test/broken/{0}.png": picture(70), "bottle/ground_truth/broken/{0}_mask.png": BINARY},
        {"image": RGB}, 4,
    ),
    "DIV2K": Miniature(
        FOUR,
        {"DIV2K_train_HR/000{0}.png": picture(100, scale=2), "DIV2K_train_LR_bicubic/X2/000{0}x2.png": picture(90)},
        {"image": [90] * 3, "target": RGB}, 4,
    ),
    "DRIVE": Miniature(
        ["21", "22", "23"],
        {"training/images/{0}_training.tif": PHOTO, "training/1st_manual/{0}_manual1.png": mask(200),
         "training/mask/{0}_training_mask.png": BINARY, "test/images/1{0}_test.tif": picture(50),
         "test/1st_manual/1{0}_manual1.png": BINARY, "test/mask/1{0}_test_mask.png": BINARY},
        {"image": RGB, "mask": [100]}, 3,
    ),
    "Montgomery": Miniature(
        FOUR,
        {"CXR_png/MCUCXR_000{0}_0.png": picture(100, 1), "ManualMask/leftMask/MCUCXR_000{0}_0.png": mask(2),
         "ManualMask/rightMask/MCUCXR_000{0}_0.png": mask(8)},
        {"image": [100], "mask": [4]}, 4,
    ),
    "Data Science Bowl 2018": Miniature(
        ["00071198d", "003cee893", "00ae65c1c"],
        {"{0}/images/{0}.png": PHOTO, "{0}/masks/07a9{0}f.png": BINARY, "{0}/masks/0e54{0}2.png": BINARY}, {"image": RGB}, 3,
    ),
    "Cell Tracking Challenge": Miniature(
        ["01 000", "01 001", "02 000", "02 001"],
        {"{0}/t{1}.tif": grey16(1000), "{0}_GT/SEG/man_seg{1}.tif": mask(8, "uint16"), "{0}_GT/TRA/man_track{1}.tif": mask(2, "uint16")},
        {"image": [1000], "mask": [4]}, 4,
    ),
    "LEVIR-CD": Miniature(
        FOUR,
        {"train/A/train_{0}.png": PHOTO, "train/B/train_{0}.png": picture(150), "train/label/train_{0}.png": BINARY,
         "val/A/val_{0}.png": picture(50), "val/B/val_{0}.png": picture(60), "val/label/val_{0}.png": mask(8)},
        {"image": RGB, "image_2": [150] * 3, "mask": HALF}, 4,
    ),
    "BigEarthNet": Miniature(
        ["0_45", "0_55", "1_45"],
        {f"S2A_MSIL2A_20170613T101031_{{0}}/S2A_MSIL2A_20170613T101031_{{0}}_{band}.tif": picture(mean, 1, "uint16", scale)
         for band, mean, scale in [("B02", 200, 2), ("B03", 300, 2), ("B05", 500, 1), ("B08", 800, 2), ("B8A", 850, 1)]},
        {"image": [200, 300, 800]}, 3,
    ),
    "SEN12MS": Miniature(
        ["1 p30", "1 p31", "6 p30", "6 p44"],
        {f"ROIs1158_spring/{kind}_{{0}}/ROIs1158_spring_{kind}_{{0}}_{{1}}.tif": pixels for kind, pixels in
         {"s1": picture(-12, 2, "float32"), "s2": picture(1000, 13, "uint16"), "lc": mask(16)}.items()},
        {"image": [1000] * 13, "mask": [8]}, 4,
    ),
}  # fmt: skip

BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross"]
CUB = [
    (label, f"{bird}/{bird[4:]}_{number:04}_{796100 + 10 * label + number}.jpg", number % 2)
    for label, bird in enumerate(BIRDS, 1)
    for number in range(1, 5)
]
VOC = ["2007_000032", "2007_000039", "2007_000063", "2007_000068"]
VOC_VAL, VOC_UNSEGMENTED = ["2007_000033", "2007_000042"], ["2008_000002", "2008_000003", "2008_000007", "2008_000008"]
SIGN_COLUMNS = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2"
TRACKS = ["00000_00000", "00000_00001", "00001_00000", "00001_00001"]
LESIONS = ["bkl", "nv", "mel", "nv", "bkl", "nv", "mel", "nv"]
HEARTS = ["001 12", "002 12", "003 15", "004 15"]
PROTEINS = {
    "00070df0-bbc3-11e8-b2bc-ac1f6b6435d0": "16 0",
    "000a6c98-bb9b-11e8-b2b9-ac1f6b6435d0": "7 1 2 0",
    "000a9596-bbc4-11e8-b2bc-ac1f6b6435d0": "5",
    "000c99ba-bba4-11e8-b2b9-ac1f6b6435d0": "1",
}
TILES = ["100694", "102122", "10233", "103665"]
DISASTERS = [f"{event}_0000000{number}" for event in ("guatemala-volcano", "hurricane-harvey") for number in (0, 1)]


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


# These were written from the data sets' descriptions after the readers were, and without a look at them.
LATER = {
    "CUB-200-2011": Miniature(
        ["1"],
        {
            **{f"CUB_200_2011/images/{path}": another(path, PHOTO if trains else picture(160)) for _, path, trains in CUB},
            "CUB_200_2011/images.txt": lines(*(f"{n} {row[1]}" for n, row in enumerate(CUB, 1))),
            "CUB_200_2011/image_class_labels.txt": lines(*(f"{n} {row[0]}" for n, row in enumerate(CUB, 1))),
            "CUB_200_2011/train_test_split.txt": lines(*(f"{n} {row[2]}" for n, row in enumerate(CUB, 1))),
            "CUB_200_2011/bounding_boxes.txt": lines(*(f"{n} 6.0 2.0 20.0 24.0" for n in range(1, 13))),
            "CUB_200_2011/classes.txt": lines(*(f"{n} {bird}" for n, bird in enumerate(BIRDS, 1))),
            "CUB_200_2011/parts/parts.txt": "1 back\n2 beak\n",
            "CUB_200_2011/attributes/image_attribute_labels.txt": "1 1 0 3 27.7080\n1 2 0 3 27.7080\n",
            "CUB_200_2011/README": "The Caltech-UCSD Birds-200-2011 Dataset\n",
            "attributes.txt": "1 has_bill_shape::curved_(up_or_down)\n2 has_bill_shape::dagger\n",
        },
        {"image": RGB}, 6, 3,
    ),
    "PASCAL VOC 2012": Miniature(
        ["1"],
        {
            f"VOCdevkit/VOC2012/{path}": content
            for path, content in {
                **{f"JPEGImages/{name}.jpg": another(name, PHOTO) for name in VOC},
                **{f"JPEGImages/{name}.jpg": another(name, picture(160)) for name in VOC_VAL},
                **{f"JPEGImages/{name}.jpg": another(name, picture(60)) for name in VOC_UNSEGMENTED},
                **{f"SegmentationClass/{name}.png": another(name, paletted(mask(14))) for name in VOC},
                **{f"SegmentationClass/{name}.png": another(name, paletted(mask(20))) for name in VOC_VAL},
                **{f"SegmentationObject/{name}.png": another(name, paletted(mask(2))) for name in VOC + VOC_VAL},
                **{f"Annotations/{name}.xml": "<annotation/>\n" for name in VOC + VOC_VAL + VOC_UNSEGMENTED},
                "ImageSets/Segmentation/train.txt": lines(*VOC),
                "ImageSets/Segmentation/val.txt": lines(*VOC_VAL),
                "ImageSets/Segmentation/trainval.txt": lines(*sorted(VOC + VOC_VAL)),
                "ImageSets/Main/train.txt": lines(*VOC_UNSEGMENTED[:2]),
                "ImageSets/Main/val.txt": lines(*VOC_UNSEGMENTED[2:]),
                "ImageSets/Main/aeroplane_train.txt": "2008_000002 -1\n2008_000003  1\n",
            }.items()
        },
        {"image": RGB, "mask": [7]}, 4,
    ),
    "GTSRB": Miniature(
        [f"0000{label} {track} {4 * label + n:05}" for label in range(3) for n, track in enumerate(TRACKS)],
        {
            "GTSRB/Final_Training/Images/{0}/{1}.ppm": PHOTO,
            ("GTSRB/Final_Test/Images/{2}.ppm", 4): picture(160),
            **{
                f"GTSRB/Final_Training/Images/0000{label}/GT-0000{label}.csv":
                    lines(f"{SIGN_COLUMNS};ClassId", *(f"{track}.ppm;32;32;5;6;27;26;{label}" for track in TRACKS))
                for label in range(3)
            },
            "GTSRB/Final_Test/Images/GT-final_test.test.csv":
                lines(SIGN_COLUMNS, *(f"{n:05}.ppm;32;32;5;6;27;26" for n in range(4))),
            "GTSRB/Readme-Images.txt": "The German Traffic Sign Recognition Benchmark\n",
        },
        {"image": RGB}, 12, 3,
    ),
    "Mapillary Vistas": Miniature(
        [
            "0035fkbjWljhaftpVM37-g --BJs76vloEaiH-wppzWNA 0AqDz3Zr8kV1xYb2nT_c5w",
            "00qclUcInksIYnm19b1Xfw -3-MmXdwhyIQhtb4-8NqHQ 1hRk-W9uPq0sLm4eVx7JgA",
            "03bIZLsB_jG7PydVQ3Szgw -4jzRzGfKmQg8RBNHlDnTA 2Zo_8dYcNt5wHs3aKq6MfQ",
            "_1Gn_xkw7sa_i9GU4mkxxQ 0Kj9Xr2pLw7uBn1cEy4VdA 3Cv7-TgUa2iRo9bXl5SeWw",
        ],
        {
            "training/images/{0}.jpg": PHOTO,
            "training/labels/{0}.png": paletted(mask(26)),
            "training/instances/{0}.png": mask(26 * 256, "uint16"),
            "training/panoptic/{0}.png": mask((70, 130, 180)),
            "training/panoptic/panoptic_2018.json": '{"annotations": [], "images": [], "categories": []}',
            ("validation/images/{1}.jpg", 2): picture(160),
            ("validation/labels/{1}.png", 2): paletted(mask(54)),
            ("validation/instances/{1}.png", 2): mask(54 * 256, "uint16"),
            ("validation/panoptic/{1}.png", 2): mask((10, 20, 142)),
            "validation/panoptic/panoptic_2018.json": '{"annotations": [], "images": [], "categories": []}',
            ("testing/images/{2}.jpg", 2): picture(60),
            "config.json": '{"labels": [{"name": "animal--bird", "color": [165, 42, 42]}], "version": 1.1}',
            "demo.py": "import json\n",
            "LICENSE": "Mapillary Vistas Research Use License\n",
        },
        {"image": RGB, "mask": [13]}, 4,
    ),
    "HAM10000": Miniature(
        [f"{24306 + n:07} {29306 + n:07}" for n in range(4)],
        {
            "HAM10000_images_part_1/ISIC_{0}.jpg": picture(80),
            **{f"HAM10000_images_part_2/ISIC_{29306 + n:07}.jpg": another(str(n), picture(120)) for n in range(4)},
            "HAM10000_metadata.csv": lines(
                "lesion_id,image_id,dx,dx_type,age,sex,localization",
                *(
                    f"HAM_{118 + n:07},ISIC_{24306 + 5000 * (n // 4) + n % 4:07},{lesion},"
                    f"{'follow_up' if n in (1, 7) else 'histo'},{40 + 5 * n}.0,{'male' if n < 5 else 'female'},"
                    f"{'back' if n % 3 else 'scalp'}"
                    for n, lesion in enumerate(LESIONS)
                ),
            ),
            "hmnist_8_8_L.csv": lines(
                ",".join([*(f"pixel{n:04}" for n in range(64)), "label"]), *(f"{'172,' * 64}{n % 3}" for n in range(8))
            ),
        },
        {"image": RGB}, 8, 3,
    ),
    "ACDC": Miniature(
        [f"{heart} {101 + n}" for n, heart in enumerate(HEARTS)],
        {
            "database/training/patient{0}/patient{0}_frame01.nii.gz": scan(280),
            "database/training/patient{0}/patient{0}_frame01_gt.nii.gz": mask(3),
            "database/training/patient{0}/patient{0}_frame{1}.nii.gz": scan(320),
            "database/training/patient{0}/patient{0}_frame{1}_gt.nii.gz": mask(1),
            "database/training/patient{0}/patient{0}_4d.nii.gz": picture(500, 16, "int16"),
            ("database/testing/patient{2}/patient{2}_frame01.nii.gz", 2): scan(700),
            ("database/testing/patient{2}/patient{2}_frame01_gt.nii.gz", 2): mask(3),
            ("database/testing/patient{2}/patient{2}_frame{1}.nii.gz", 2): scan(740),
            ("database/testing/patient{2}/patient{2}_frame{1}_gt.nii.gz", 2): mask(2),
            ("database/testing/patient{2}/patient{2}_4d.nii.gz", 2): picture(900, 16, "int16"),
            **{
                f"database/{patient}/Info.cfg": "ED: 1\nES: 12\nGroup: DCM\nHeight: 184.0\nNbFrame: 16\nWeight: 95.0\n"
                for patient in [*(f"training/patient00{n}" for n in FOUR), "testing/patient101", "testing/patient102"]
            },
            "database/MANDATORY_CITATION.md": "O. Bernard, A. Lalande, C. Zotti, F. Cervenansky, et al.\n",
        },
        {"image": [300], "mask": [1]}, 8,
    ),
    "Human Protein Atlas": Miniature(
        [f"{name} {name.replace('-bb', '-ba')}" for name in PROTEINS],
        {
            "train/{0}_red.png": picture(40, 1),
            "train/{0}_green.png": picture(70, 1),
            "train/{0}_blue.png": picture(100, 1),
            "train/{0}_yellow.png": picture(130, 1),
            ("test/{1}_red.png", 2): picture(150, 1),
            ("test/{1}_green.png", 2): picture(170, 1),
            ("test/{1}_blue.png", 2): picture(190, 1),
            ("test/{1}_yellow.png", 2): picture(210, 1),
            "train.csv": lines("Id,Target", *(f"{name},{places}" for name, places in PROTEINS.items())),
            "sample_submission.csv":
                lines("Id,Predicted", *(f"{name.replace('-bb', '-ba')},0" for name in list(PROTEINS)[:2])),
        },
        {"image": [40, 70, 100, 130]}, 4, 6,
    ),
    "GlaS": Miniature(
        FOUR,
        {
            "Warwick QU Dataset (Released 2016_07_08)/train_{0}.bmp": PHOTO,
            "Warwick QU Dataset (Released 2016_07_08)/train_{0}_anno.bmp": mask(4),
            ("Warwick QU Dataset (Released 2016_07_08)/testA_{0}.bmp", 3): picture(160),
            ("Warwick QU Dataset (Released 2016_07_08)/testA_{0}_anno.bmp", 3): mask(12),
            ("Warwick QU Dataset (Released 2016_07_08)/testB_{0}.bmp", 2): picture(190),
            ("Warwick QU Dataset (Released 2016_07_08)/testB_{0}_anno.bmp", 2): mask(18),
            "Warwick QU Dataset (Released 2016_07_08)/Grade.csv": lines(
                "name,patient ID, grade (GlaS), grade (Sirinukunwattana et al. 2015)",
                *(
                    f"{part}_{n},{n + 3}, {'benign, healthy' if n % 2 else 'malignant, poorly differentiated'}"
                    for part, count in (("testA", 3), ("testB", 2), ("train", 4))
                    for n in range(1, count + 1)
                ),
            ),
        },
        {"image": RGB, "mask": [2]}, 4,
    ),
    "DeepGlobe land cover": Miniature(
        [f"{tile} 2{tile} 3{tile}" for tile in TILES],
        {
            "train/{0}_sat.jpg": PHOTO,
            "train/{0}_mask.png": mask((255, 255, 0)),
            ("valid/{1}_sat.jpg", 2): picture(160),
            ("test/{2}_sat.jpg", 2): picture(60),
            "metadata.csv": lines(
                "image_id,split,sat_image_path,mask_path",
                *(f"{tile},train,train/{tile}_sat.jpg,train/{tile}_mask.png" for tile in TILES),
                *(f"2{tile},valid,valid/2{tile}_sat.jpg," for tile in TILES[:2]),
                *(f"3{tile},test,test/3{tile}_sat.jpg," for tile in TILES[:2]),
            ),
            "class_dict.csv": "name,r,g,b\nurban_land,0,255,255\nagriculture_land,255,255,0\nunknown,0,0,0\n",
        },
        {"image": RGB, "mask": [127.5, 127.5, 0]}, 4,
    ),
    "xBD": Miniature(
        [f"{name} {name.replace('_0000000', '_0000001')}" for name in DISASTERS],
        {
            "train/images/{0}_pre_disaster.png": PHOTO,
            "train/images/{0}_post_disaster.png": picture(130),
            "train/targets/{0}_pre_disaster_target.png": mask(1),
            "train/targets/{0}_post_disaster_target.png": mask(4),
            ("test/images/{1}_pre_disaster.png", 3): picture(160),
            ("test/images/{1}_post_disaster.png", 3): picture(190),
            ("test/targets/{1}_pre_disaster_target.png", 3): mask(1),
            ("test/targets/{1}_post_disaster_target.png", 3): mask(2),
            **{
                f"{split}/labels/{name}_{time}_disaster.json": '{"features": {"lng_lat": [], "xy": []}, "metadata": {}}'
                for split, names in (("train", DISASTERS), ("test", [f"{name[:-2]}1{name[-1]}" for name in DISASTERS[:3]]))
                for name in names
                for time in ("pre", "post")
            },
        },
        {"image": RGB, "image_2": [130] * 3, "mask": [2]}, 4,
    ),
}  # fmt: skip
# Several readings of these are reasonable, so the error should offer the right one.
LATER_ASKED = {"PASCAL VOC 2012", "Mapillary Vistas", "ACDC", "xBD"}
LATER_ASKED |= {"HAM10000"}  # Any of its table's columns could be the label.


@pytest.mark.parametrize("name", [*RIGHT, *ASKED])
def test_it_is_read_right_or_the_error_offers_the_right_reading(name, tmp_path):
    assert (RIGHT | ASKED)[name].outcome(tmp_path) == ("right" if name in RIGHT else "pasted")


@pytest.mark.parametrize("name", LATER)
def test_a_data_set_that_the_readers_were_not_written_for_is_read_right_too(name, tmp_path):
    assert LATER[name].outcome(tmp_path) in (("right", "pasted") if name in LATER_ASKED else ("right",))


@pytest.mark.parametrize("name", ["ImageNet", "CamVid", "Cityscapes", "nnU-Net", "38-Cloud", "Cellpose"])
def test_a_zip_of_it_and_the_config_that_init_writes_give_the_same(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = RIGHT[name].build(tmp_path / "data")
    assert RIGHT[name].judge(shutil.make_archive("packed", "zip", data)) == ("right", "")
    done = cli("init", data, "--out", "config.yaml")
    assert done.returncode == 0, done.stderr
    assert ("source:" in (tmp_path / "config.yaml").read_text()) == (name != "ImageNet")
    measured = [stats(source, "--split", "all")["features"]["image"] for source in (data, "config.yaml")]
    assert measured[0]["mean"] == measured[1]["mean"] and measured[0]["images"] == measured[1]["images"]
