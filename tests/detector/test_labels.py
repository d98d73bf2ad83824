import gzip
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidewise.core.errors import InputError
from slidewise.detector import read_labels
from slidewise.detector.labels import read_ground_truth
from slidewise.detector.labels.raw import MAX_YOLO_BYTES

BOX = [10, 20, 50, 120]
YOLO = "0 0.15 0.35 0.2 0.5\n"
MOT = "1,-1,11,21,40,100,1,-1,-1,-1\n"


def format_coco(
    name="a.jpg", classes=("person",), boxes=((1, [10, 20, 40, 100]),), size=(200, 200), **extras
):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": name, "width": size[0], "height": size[1]}],
            "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
            "annotations": [
                {"image_id": 7, "category_id": c, "bbox": b} | extras for c, b in boxes
            ],
        }
    )


def format_voc(box=(11, 21, 50, 120), name="person", inner=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
    item = f"<object><name>{name}</name>{inner}<bndbox>{corners}</bndbox></object>"
    return f"<annotation><filename>a.jpg</filename>{item}</annotation>"


def format_cvat(shape='<box label="person" xtl="10" ytl="20" xbr="50" ybr="120"/>'):
    image = f'<image id="0" name="a.jpg" width="200" height="200">{shape}</image>'
    return f"<annotations><version>1.1</version>{image}</annotations>"


def format_label_studio(image="/data/upload/3/0a1b2c3d-a.jpg", **value):
    value = value or {"x": 5, "y": 10, "width": 20, "height": 50, "rectanglelabels": ["Person"]}
    result = {"id": "r", "original_width": 200, "original_height": 200, "value": value}
    return json.dumps([{"data": {"img": image}, "annotations": [{"result": [result]}]}])


def format_labelme(*shapes):
    shapes = shapes or [{"points": [[50, 120], [10, 20]], "shape_type": "rectangle"}]
    return json.dumps({"shapes": [{"label": "person"} | s for s in shapes], "imagePath": "a.jpg"})


def get_boxes(labels):
    return [image.boxes.round(3).tolist() for image in labels.images]


def get_names(labels):
    return [image.path.stem for image in labels.images]


CAPTIONS = json.dumps(
    json.loads(format_coco()) | {"annotations": [{"image_id": 7, "caption": "Somebody"}]}
)
CVAT_TRACK = """<annotations><track id="0" label="person">
<box frame="0" outside="0" xtl="10" ytl="20" xbr="50" ybr="120"/>
<box frame="0" outside="1" xtl="10" ytl="20" xbr="50" ybr="120"/></track></annotations>"""
REGION = {"x": 5, "y": 10, "width": 20, "height": 50, "original_width": 200, "original_height": 200}
DECOMPOSED = unicodedata.normalize("NFD", "é ü")
KEYPOINTS = " .1 .2 2 .2 .3 1"

# Each is the path to read, and the files beside a.jpg, or with their own images.
LAYOUTS = {
    "COCO beside images": ("", {"_annotations.coco.json": format_coco()}),
    "COCO by file": (
        "annotations/instances_val.json",
        {"val/a.jpg": None, "annotations/instances_val.json": format_coco()},
    ),
    "COCO with its other tasks": (
        "",
        {
            "val2017/a.jpg": None,
            "annotations/captions_val2017.json": CAPTIONS,
            "annotations/instances_val2017.json": format_coco(),
            "annotations/person_keypoints_val2017.json": format_coco(),
        },
    ),
    "COCO by images, with its other tasks": (
        "val2017",
        {
            "val2017/a.jpg": None,
            "annotations/captions_val2017.json": CAPTIONS,
            "annotations/instances_val2017.json": format_coco(),
        },
    ),
    "COCO with lists under other names": (
        "",
        {"a.json": CAPTIONS, "b.json": format_coco(boxes=()), "c.json": format_coco()},
    ),
    "COCO from Windows": ("", {"pics/a.jpg": None, "x.json": format_coco("C:\\work\\A.JPG")}),
    "COCO gzipped": ("", {"x.json.gz": gzip.compress(format_coco().encode())}),
    "COCO by images": ("images", {"images/a.jpg": None, "x.json": format_coco("images/a.jpg")}),
    "COCO percent-encoded": ("", {"é ü.jpg": None, "x.json": format_coco("%C3%A9%20%C3%BC.jpg")}),
    "COCO decomposed": ("", {"é ü.jpg": None, "x.json": format_coco(f"{DECOMPOSED}.jpg")}),
    "COCO rotated": (
        "",
        {"x.json": format_coco(boxes=[(1, [-20, 50, 100, 40])], attributes={"rotation": 270})},
    ),
    "COCO outline alone": (
        "",
        {"x.json": format_coco(boxes=[(1, [])], segmentation=[[10, 20, 50, 30, 40, 120]])},
    ),
    "VOC flat": ("", {"a.xml": format_voc()}),
    "VOC devkit": (
        "",
        {"JPEGImages/a.jpg": None, "Masks/a.png": None, "Annotations/a.xml": format_voc()},
    ),
    "VOC by images": ("JPEGImages", {"JPEGImages/a.jpg": None, "Annotations/a.xml": format_voc()}),
    "VOC with parts": (
        "",
        {
            "a.xml": format_voc(
                inner="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
            )
        },
    ),
    "YOLO flat": ("", {"a.txt": YOLO, "README.txt": "Hello"}),
    "YOLO by yaml": (
        "data.yaml",
        {"images/val/a.jpg": None, "labels/val/a.txt": YOLO, "data.yaml": "names: [person, car]"},
    ),
    "YOLO by labels": ("labels/val", {"images/val/a.jpg": None, "labels/val/a.txt": YOLO}),
    "YOLO by images": ("images/val", {"images/val/a.jpg": None, "labels/val/a.txt": YOLO}),
    "YOLO by one file": ("a.txt", {"a.jpg": None, "b.jpg": None, "a.txt": YOLO}),
    "YOLO percent-encoded": ("", {"a b.jpg": None, "a%20b.txt": YOLO}),
    "YOLO decomposed": ("", {f"{DECOMPOSED}.jpg": None, "é ü.txt": YOLO}),
    "YOLO with score and blank lines": ("", {"a.txt": "\r\n0 0.15 0.35 0.2 0.5 0.9\r\n\r\n"}),
    "YOLO with score and track id": ("", {"a.txt": "0 0.15 0.35 0.2 0.5 0.9 1"}),
    "YOLO with keypoints": ("", {"a.txt": YOLO.strip() + KEYPOINTS}),
    "YOLO triangle": ("", {"a.txt": "0 .15 .1 .25 .6 .05 .6"}),
    "YOLO outline": ("", {"a.txt": "0 .05 .1 .25 .1 .25 .6 .1 .5"}),
    "YOLO outline with score": ("", {"a.txt": "0 .05 .1 .25 .1 .25 .6 .1 .5 .93"}),
    "YOLO decimal commas": ("", {"a.txt": "\ufeff0 0,15 0,35 0,2 0,5"}),
    "MOT": ("", {"img1/000001.jpg": None, "gt/gt.txt": MOT}),
    "MOT by images": ("img1", {"img1/000001.jpg": None, "gt/gt.txt": MOT}),
    "MOT from frame_0": (
        "",
        {
            "img1/frame_000000.jpg": None,
            "gt/gt.txt": "1,1,11,21,40,100,1,2,1",
            "gt/labels.txt": "car\nperson",
        },
    ),
    "MOT from a spreadsheet": (
        "x.csv",
        {"x.csv": "Door 2\nframe;id;x;y;w;h\n1;1;11,0;21;40;100\n;;;;;"},
    ),
    "CVAT": ("", {"images/a.jpg": None, "annotations.xml": format_cvat()}),
    "CVAT by images": ("images", {"images/a.jpg": None, "annotations.xml": format_cvat()}),
    "CVAT polygon and tag": (
        "x.xml",
        {"x.xml": format_cvat('<polygon label="person" points="10,20;50,60;30,120"/><tag/>')},
    ),
    "CVAT rotated ellipse": (
        "",
        {
            "x.xml": format_cvat(
                '<ellipse label="man" cx="30" cy="70" rx="50" ry="20" rotation="90"/>'
            )
        },
    ),
    "CVAT video": ("", {"images/frame_000000.png": None, "annotations.xml": CVAT_TRACK}),
    "Label Studio upload": ("", {"x.json": format_label_studio()}),
    "Label Studio local files": (
        "x.json",
        {
            "my pics/a.jpg": None,
            "x.json": format_label_studio("/data/local-files/?d=my%20pics/a.jpg"),
        },
    ),
    "Label Studio signed URL": ("", {"x.json": format_label_studio("s3://b/a.jpg?sig=1")}),
    "Label Studio rotated about its corner": (
        "",
        {
            "x.json": format_label_studio(
                x=25, y=10, width=50, height=20, rotation=90, labels=["man"]
            )
        },
    ),
    "Label Studio polygon": (
        "",
        {"x.json": format_label_studio(points=[[5, 10], [25, 9e1 / 3], [9, 60]], labels=["man"])},
    ),
    "Label Studio JSON-MIN": (
        "",
        {"x.json": json.dumps([{"image": "a.jpg", "label": [REGION | {"labels": ["person"]}]}])},
    ),
    "LabelMe": ("", {"a.json": format_labelme()}),
    "LabelMe by one file": ("a.json", {"a.jpg": None, "b.jpg": None, "a.json": format_labelme()}),
    "LabelMe object in two parts": (
        "",
        {
            "a.json": format_labelme(
                {"points": [[10, 20], [30, 20], [20, 40]], "group_id": 1},
                {"points": [[40, 110], [40, 120]], "shape_type": "circle", "group_id": 1},
                {"points": [[199, 199]], "shape_type": "point"},
            )
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_export_is_recognised(write_files, layout):
    start, files = LAYOUTS[layout]
    image = {} if None in files.values() else {"a.jpg": None}
    labels = read_labels(write_files(image | files) / start)
    assert layout.startswith(labels.format)
    assert get_boxes(labels) == [[BOX]]


@pytest.mark.parametrize(
    ("files", "expected", "clipped_count"),
    [
        ({"a.xml": format_voc((1, 1, 200, 200))}, [0, 0, 200, 200], 0),
        ({"a.xml": format_voc((0, 21, 50, 120))}, [0, 20, 50, 120], 1),
        ({"a.xml": format_voc((11, 21, 48.5, 120))}, [10, 20, 48.5, 120], 0),
        ({"a.txt": "0 0.5 0.5 0.2 1.002"}, [80, 0, 120, 200], 1),
        ({"a.txt": "0 0.1 0.5 0.3 0.5 0.2 1"}, [20, 100, 60, 200], 0),
    ],
)
def test_boxes_at_the_edge_are_clipped(write_files, files, expected, clipped_count):
    labels = read_labels(write_files({"a.jpg": None, **files}))
    assert (get_boxes(labels), labels.summary.clipped_box_count) == ([[expected]], clipped_count)


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": format_coco(iscrowd=1)},
        {"a.xml": format_voc(inner="<difficult>1</difficult>")},
        {"gt.txt": "1,1,11,21,40,100,0,1,1"},
    ],
)
def test_ignore_regions_are_read(write_files, files):
    (image,) = read_labels(write_files({"a.jpg": None, **files})).images
    assert (image.boxes.shape, image.ignore.tolist()) == ((0, 4), [BOX])


def test_mot_ignores_hidden_people_and_only_the_benchmarks_distractors(write_files):
    rows = [f"1,1,{class_id + 1},1,9,9,0,{class_id},1" for class_id in range(2, 14)]
    rows += ["1,1,51,1,9,9,1,1,0.49", "1,1,61,1,9,9,1,1,0.5", "1,1,71,1,9,9,1,1,-1"]
    (image,) = read_labels(write_files({"1.jpg": None, "gt.txt": "\n".join(rows)})).images
    assert image.boxes[:, 0].tolist() == [60, 70]
    assert image.ignore[:, 0].tolist() == [2, 7, 8, 12, 50]


def test_an_empty_or_absent_label_file_is_background(write_files):
    files = {"a.jpg": None, "a.txt": YOLO, "b.jpg": None, "b.txt": "", "c.jpg": None}
    assert get_boxes(read_labels(write_files(files))) == [[BOX], [], []]


@pytest.mark.parametrize(
    ("suffix", "content"), [("txt", YOLO), ("xml", format_voc()), ("json", format_labelme())]
)
def test_a_misnamed_label_file_does_not_make_its_image_a_background(write_files, suffix, content):
    files = {"a.jpg": None, f"a.{suffix}": content, "b copy.jpg": None}
    directory = write_files(files | {f"b.{suffix}": content.replace("a.jpg", "b.jpg")})
    assert get_names(read_labels(directory)) == ["a"]
    with pytest.raises(InputError, match=rf"b\.{suffix}: has no image.*b copy\.jpg"):
        read_ground_truth(directory, need_images=False)


def test_images_that_coco_does_not_list_are_counted_and_never_background(write_files):
    directory = write_files({"a.jpg": None, "b.jpg": None, "a.json": format_coco()})
    for start in (directory, directory / "a.json"):
        labels = read_labels(start)
        assert get_boxes(labels) == [[BOX]]
        assert "unlisted images skipped 1" in labels.describe()


def test_label_studio_tasks_that_nobody_annotated_are_not_background(write_files):
    tasks = json.loads(format_label_studio())
    tasks.append({"data": {"img": "b.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]})
    tasks.append({"data": {"img": "c.jpg"}, "annotations": [{"result": []}]})
    files = {"x.json": json.dumps(tasks), "a.jpg": None, "b.jpg": None, "c.jpg": None}
    assert get_names(read_labels(write_files(files))) == ["a", "c"]


@pytest.mark.parametrize(
    "files",
    [
        {"gt.txt": f"```\n{MOT}Total,,11,21,40,100\n```\n"},
        {"a.txt": "０ ０．１５ ０．３５ ０．２ ０．５\n"},
        {"a.xml": format_voc(("１１", "２１", "５０", "１２０"))},
        {"a.txt": YOLO, "data.yaml": "```yaml\nnames:\n\t0:\xa0person\n```\n"},
    ],
)
def test_labels_as_typed_or_pasted_are_read(write_files, files):
    assert get_boxes(read_labels(write_files(files | {"a.jpg": None}))) == [[BOX]]


def test_label_studio_without_sizes_and_in_target_storage(write_files):
    value = {"x": 5, "y": 10, "width": 20, "height": 50, "rectanglelabels": ["Person"]}
    results = [{"from_name": "label", "value": value}]
    tasks = [
        {"data": {"image": "a.jpg"}, "annotations": [{"result": results}]},
        {"data": {"image": "b.jpg"}, "completions": [{"result": results}]},
        {"result": results, "task": {"data": {"image": "s3://bucket/c.jpg"}}},
    ]
    files = {f"{index}.json": json.dumps(task) for index, task in enumerate(tasks)}
    files |= dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
    assert get_boxes(read_labels(write_files(files))) == [[BOX]] * 3


def test_json_min_rows_without_an_annotation_are_not_background(write_files):
    region = {"x": 5, "y": 10, "width": 20, "height": 50, "rectanglelabels": ["Person"]}
    rows = [
        {"image": "a.jpg", "label": [region], "annotation_id": 1},
        {"image": "b.jpg", "annotation_id": None},
        {"image": "c.jpg", "annotation_id": 2},
    ]
    files = {"x.json": json.dumps(rows), "a.jpg": None, "b.jpg": None, "c.jpg": None}
    assert get_names(read_labels(write_files(files))) == ["a", "c"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.xml", format_cvat('<skeleton label="person"><points points="1,2"/></skeleton>')),
        ("x.json", format_label_studio(format="rle", rle=[0], brushlabels=["Person"])),
        ("a.json", format_labelme({"points": [[5, 5]], "shape_type": "point"})),
    ],
)
def test_a_person_that_is_labelled_without_a_box_is_not_background(write_files, name, text):
    with pytest.raises(InputError, match="gives no box"):
        read_ground_truth(write_files({name: text, "a.jpg": None}))


def test_cvat_groups_cuboids_and_crowds(write_files):
    corners = {"tl": (10, 20), "bl": (10, 110), "tr": (40, 20), "br": (40, 110)}
    cuboid = " ".join(
        f'x{name}{face}="{x + offset}" y{name}{face}="{y + offset}"'
        for face, offset in ((1, 0), (2, 10))
        for name, (x, y) in corners.items()
    )
    shapes = f"""
        <polygon label="person" group_id="3" points="10,20;30,20;30,60"/>
        <mask label="person" group_id="3" left="30" top="70" width="20" height="50" rle="0, 9"/>
        <cuboid label="person" {cuboid}/>
        <skeleton label="person"/>
        <box label="person" xtl="90" ytl="0" xbr="190" ybr="90">
            <attribute name="is_crowd">true</attribute>
        </box>"""
    labels = read_labels(write_files({"x.xml": format_cvat(shapes), "a.jpg": None}))
    assert get_boxes(labels) == [[BOX, BOX]]
    assert labels.images[0].ignore.tolist() == [[90, 0, 190, 90]]


@pytest.mark.parametrize("name", ["", "x.xml"])
def test_the_subsets_of_a_cvat_project_stay_apart(write_files, name):
    box = '<box label="person" xtl="10" ytl="20" xbr="50" ybr="120"/>'
    images = f'<image name="a.jpg" subset="Train">{box}</image>'
    images += f'<image name="b.jpg" subset="Validation">{box}</image>'
    files = {"x.xml": f"<annotations>{images}</annotations>", "a.jpg": None, "b.jpg": None}
    path = write_files(files) / name
    assert (get_names(read_labels(path)), get_names(read_ground_truth(path))) == (["a"], ["b"])


def format_cvat_video(*task_ids):
    meta = "<start_frame>2</start_frame><stop_frame>10</stop_frame>"
    meta += "<frame_filter>step=2</frame_filter>"
    box = '<box frame="4" outside="0" xtl="10" ytl="20" xbr="50" ybr="120"/>'
    tracks = "".join(f'<track label="person" task_id="{i}">{box}</track>' for i in task_ids)
    return f"<annotations><meta><task>{meta}</task></meta>{tracks}</annotations>"


@pytest.mark.parametrize("numbers", [range(2, 11, 2), range(14)])
def test_a_cvat_task_on_part_of_a_video_keeps_its_frame_numbers(write_files, numbers):
    files = {f"images/frame_{number:06d}.jpg": None for number in numbers}
    labels = read_labels(write_files(files | {"annotations.xml": format_cvat_video(1)}))
    assert get_names(labels) == [f"frame_{number:06d}" for number in range(2, 11, 2)]
    assert get_boxes(labels) == [[], [BOX], [], [], []]


def test_tracks_of_several_cvat_tasks_are_refused(write_files):
    with pytest.raises(InputError, match="export each task"):
        read_labels(write_files({"x.xml": format_cvat_video(1, 2), "4.jpg": None}))


def test_a_directory_of_images_alone_is_empty_scenes(write_files):
    labels = read_labels(write_files({"x/a.jpg": None, "x/b.jpg": b"", "other.json": "{"}) / "x")
    assert (labels.format, get_boxes(labels)) == ("backgrounds", [[]])
    assert "b.jpg" in labels.describe()


@pytest.mark.parametrize(
    ("image", "label"),
    [("images/{}", "labels/{}"), ("frames/{}", "yolo/{}"), ("{}/frames", "{}/yolo")],
)
def test_images_with_one_name_keep_their_own_labels(write_files, image, label):
    files = {f"{image.format(clip)}/1.jpg": None for clip in "abc"}
    files |= {f"{label.format(clip)}/1.txt": YOLO * count for count, clip in enumerate("abc")}
    assert get_boxes(read_labels(write_files(files))) == [[], [BOX], [BOX, BOX]]


TWO_CLASSES = {"a.jpg": None, "a.txt": "0 .5 .5 .1 .1\n1" + YOLO[1:]}


@pytest.mark.parametrize(
    ("class_name", "label"),
    [
        *(("person", label) for label in ("Person", "pedestrian", "PEOPLE", "ｈｕｍａｎ.")),
        ("raccoon", "Raccoons"),
        ("traffic light", "traffic_light"),
    ],
)
def test_the_class_is_selected_by_name(write_files, class_name, label):
    directory = write_files(TWO_CLASSES | {"classes.txt": f"car\n{label}\n"})
    labels = read_labels(directory, class_name=class_name)
    assert (get_boxes(labels), labels.summary.other_box_count) == ([[BOX]], 1)
    assert (labels.class_name, labels.category_ids) == (class_name, (1,))


def test_conventions_for_people_do_not_apply_to_other_classes(write_files):
    directory = write_files(TWO_CLASSES | {"classes.txt": "crowd\ndog\n"})
    assert not len(read_labels(directory, class_name="dog").images[0].ignore)
    assert len(read_labels(directory, ["dog"]).images[0].ignore) == 1


def test_unmatched_classes_are_listed_with_the_option(write_files):
    directory = write_files(TWO_CLASSES | {"classes.txt": "Auto\nFußgänger"})
    for classes in (None, ["nobody"]):
        with pytest.raises(InputError, match=r"Auto.*Fußgänger") as caught:
            read_labels(directory, classes)
        assert "--class" in str(caught.value)
    for classes in (["fußgänger"], ["1"], [1]):
        assert get_boxes(read_labels(directory, classes)) == [[BOX]]


@pytest.mark.parametrize(
    ("name", "content"),
    [("mine.yaml", "names: {0: car, 1: person}"), ("mine.names", "car\nperson")],
)
def test_a_named_class_list_overrides_the_others(write_files, name, content):
    directory = write_files(TWO_CLASSES | {"data.yaml": "names: [person, car]", name: content})
    labels = read_labels(directory / name)
    assert get_boxes(labels) == [[BOX]]
    assert f"names from {name}" in labels.describe()


def make_yolo_files(train, val):
    files = {f"{train}/t.jpg": None, f"{val}/v.jpg": None}
    return files | {name.replace("images", "labels")[:-3] + "txt": YOLO for name in files}


NESTED = make_yolo_files("images/train", "images/val")
FLAT = make_yolo_files("images", "images")
LISTS = {"train.txt": "./images/t.jpg\n", "val.txt": "data/images/v.jpg\n"}
SPLIT_LAYOUTS = {
    "Ultralytics": (
        "data.yaml",
        NESTED | {"data.yaml": "path: /gone\ntrain: images/train\nval: [images/val]\ntest:"},
    ),
    "Roboflow": (
        "data.yaml",
        make_yolo_files("train/images", "valid/images")
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images"},
    ),
    "YAML kept elsewhere": (
        "config/x.yaml",
        NESTED | {"config/x.yaml": "path: ..\ntrain: images/train\nval: images/val"},
    ),
    "YAML with lists": ("x.yml", FLAT | LISTS | {"x.yml": "train: train.txt\nval: val.txt"}),
    "directory with a YAML": (
        "",
        make_yolo_files("a", "b") | {"data.yaml": "train: a\nval: b\nnames: [person]"},
    ),
    "directory with lists": ("", FLAT | LISTS),
    "directory names": ("", NESTED),
    "COCO file names": (
        "",
        {"t.jpg": None, "train.json": format_coco("t.jpg")}
        | {"v.jpg": None, "test.json": format_coco("v.jpg")},
    ),
    "COCO's own layout": (
        "",
        {"train17/t.jpg": None, "annotations/instances_train17.json": format_coco("t.jpg")}
        | {"val17/v.jpg": None, "annotations/instances_val17.json": format_coco("v.jpg")},
    ),
    "VOC image sets": (
        "",
        {f"JPEGImages/{stem}.jpg": None for stem in "tv"}
        | {f"Annotations/{stem}.xml": format_voc() for stem in "tv"}
        | {"ImageSets/Main/train.txt": "t\n", "ImageSets/Main/val.txt": "v\n"},
    ),
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_splits_are_merged_only_on_request(write_files, layout):
    start, files = SPLIT_LAYOUTS[layout]
    path = write_files(files) / start
    training, validation = read_labels(path), read_ground_truth(path)
    assert (get_names(training), get_names(validation)) == (["t"], ["v"])
    assert get_boxes(training) == get_boxes(validation) == [[BOX]]
    assert "split train" in training.describe()
    assert get_names(read_ground_truth(path, split="train")) == ["t"]
    if layout != "Roboflow":  # whose test split does not exist
        assert sorted(get_names(read_labels(path, split="all"))) == ["t", "v"]


def test_a_named_list_selects_its_images_and_a_missing_one_is_an_error(write_files):
    files = FLAT | {"images/empty.jpg": None, "night.txt": "images/v.jpg\nimages/empty.jpg\n"}
    directory = write_files(files)
    assert get_boxes(read_ground_truth(directory / "night.txt")) == [[BOX], []]
    (directory / "images/empty.jpg").unlink()
    with pytest.raises(InputError, match=r"empty\.jpg"):
        read_ground_truth(directory / "night.txt")


def test_a_missing_split_is_an_error(write_files):
    directory = write_files(NESTED | {"x.yaml": "train: images/train\nval: ../valid/images"})
    with pytest.raises(InputError, match="no test split; choose train or val"):
        read_labels(directory, split="test")
    with pytest.raises(InputError, match=r"val path '\.\./valid/images' does not exist"):
        read_ground_truth(directory / "x.yaml")


def test_labels_follow_an_image_that_was_resized_or_is_rotated_by_exif(write_files, save_image):
    directory = write_files({"a.json": format_coco(size=(200, 400))})
    save_image(np.zeros((200, 100, 3), np.uint8), "a.jpg")
    assert get_boxes(read_labels(directory)) == [[[5, 10, 25, 60]]]
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(np.zeros((400, 200, 3), np.uint8), "a.jpg", exif=exif)
    assert get_boxes(read_labels(directory)) == [[[280, 10, 380, 50]]]
    write_files({"a.json": format_coco(size=(400, 200))})
    assert get_boxes(read_labels(directory)) == [[BOX]]


def test_numbered_images_are_frames_of_one_sequence(write_files):
    names = ["f10.jpg", "f2.jpg", "f30.jpg", "other.jpg"]
    images = read_labels(write_files(dict.fromkeys(names))).images
    assert [image.frame for image in images] == [2, 10, 30, None]
    assert len({image.sequence for image in images[:3]}) == 1


LISTED_TWICE = format_coco().replace('"images": [', '"images": [{"id": 8, "file_name": "A.jpg"}, ')


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": YOLO + "0 30 70 40 100"}, r"a\.txt, line 2.*pixels"),
        ({"a.txt": "person 0.1 0.1 0.1 0.1"}, r"a\.txt, line 1.*person"),
        ({"a.txt": "0 0.1 nan 0.1 0.1"}, r"a\.txt, line 1.*nan"),
        ({"a.txt": "0 0.1 0.1"}, r"a\.txt, line 1"),
        ({"a.txt": "nothing to see"}, r"a\.txt, line 1.*numbers"),
        ({"gt.txt": '1,1,"1,200",21,40,100'}, "line 1: '1,200'.*thousands"),
        ({"gt.txt": "1;1;1.200;21,5;40;100"}, r"line 1: '1\.200'.*thousands"),
        ({"a.txt": ""}, "no image has labels"),
        ({"labels/z.txt": YOLO}, "no image has"),
        ({"a.txt": YOLO, "x.yaml": "names: [a]", "y.yaml": "names: [b]"}, "different class names"),
        ({"a.json": '{"regions": []}'}, r"a\.json"),
        ({"a.json": CAPTIONS}, "instances file"),
        ({"a.json": format_coco()[:-9]}, r"a\.json.*not valid JSON"),
        ({"a.json": format_coco(boxes=((1, [1, 2]),))}, "annotation 1.*bbox"),
        ({"a.json": format_coco(boxes=((1, [0.1, 0.2, 0.3, 0.5]),))}, "fractions"),
        ({"a.json": format_coco(boxes=((1, [110, 80, 150, 190]),))}, "corners"),
        ({"a.json": LISTED_TWICE}, "twice, as ids 8 and 7"),
        ({"a.json": format_coco(), "b.json": format_coco()}, "both label"),
        ({"a.json": format_coco("gone.jpg")}, r"gone\.jpg"),
        ({"a.json": format_coco("https://me:secret@example.org/b.jpg")}, r"^(?!.*secret).*b\.jpg"),
        ({"a.xml": format_voc()[:-9]}, r"a\.xml.*not valid XML"),
        ({"a.xml": format_voc(name="dog")}, "dog.*--class"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>'}, "entities"),
        ({"a.txt": gzip.compress(b" " * (MAX_YOLO_BYTES + 1))}, "limit"),
    ],
)
def test_invalid_labels_name_the_cause(write_files, files, message):
    with pytest.raises(InputError, match=message):
        read_labels(write_files({"a.jpg": None, **files}))


def format_boxes(format_name, boxes):
    """The name and content of a label file for the 200x200 image a.jpg."""
    sized = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in boxes]
    match format_name:
        case "COCO":
            return "x.json", format_coco(boxes=[(1, box) for box in sized])
        case "VOC":
            files = [format_voc((x0 + 1, y0 + 1, x1, y1)) for x0, y0, x1, y1 in boxes]
            return "a.xml", "".join(files).replace("</annotation><annotation>", "")
        case "YOLO":
            rows = np.array([(x + w / 2, y + h / 2, w, h) for x, y, w, h in sized]) / 200
            return "a.txt", "\n".join("0 {} {} {} {}".format(*row) for row in rows)
        case "MOT":
            return "gt.txt", "\n".join(f"1,1,{x + 1},{y + 1},{w},{h}" for x, y, w, h in sized)
        case "CVAT":
            shape = '<box label="person" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
            return "x.xml", format_cvat("".join(shape.format(*box) for box in boxes))
        case "LabelMe":
            return "a.json", format_labelme(*({"points": [box[:2], box[2:]]} for box in boxes))
    keys = ("x", "y", "width", "height")
    regions = [REGION | dict(zip(keys, np.divide(box, 2), strict=True)) for box in sized]
    return "x.json", json.dumps([{"image": "a.jpg", "label": regions}])


FORMATS = ["COCO", "VOC", "YOLO", "MOT", "CVAT", "Label Studio", "LabelMe"]
SPANS = st.lists(st.integers(0, 100).map(lambda n: 2 * n), min_size=2, max_size=2, unique=True)
BOXES = st.tuples(SPANS, SPANS).map(lambda xy: [*map(min, xy), *map(max, xy)])


@given(st.sampled_from(FORMATS), st.lists(BOXES, min_size=1, max_size=4))
def test_any_boxes_are_read_back_from_any_format(write_files, format_name, boxes):
    name, content = format_boxes(format_name, boxes)
    directory = write_files({"a.jpg": None, name: content})
    try:
        labels = read_labels(directory)
    finally:
        (directory / name).unlink()
    assert (labels.format, get_boxes(labels)) == (format_name, [boxes])


@given(
    st.sampled_from(FORMATS),
    st.integers(0, 250),
    st.integers(0, 6),
    st.sampled_from(["", "null", "[]", "{}", "-", "1e999", "9" * 30, "\0", '"', ",", "\n", "²"]),
)
def test_corrupt_labels_are_read_or_refused(write_files, format_name, index, length, noise):
    name, text = format_boxes(format_name, [BOX])
    index %= len(text)
    directory = write_files({"a.jpg": None, name: text[:index] + noise + text[index + length :]})
    try:
        for image in read_labels(directory).images:
            assert ((image.boxes >= 0) & (image.boxes <= 200)).all()
    except InputError as error:
        assert str(directory) in str(error)
    finally:
        (directory / name).unlink()


@given(st.lists(st.sampled_from(["train", "val", "test"]), min_size=1, max_size=6), st.booleans())
def test_splits_partition_the_images(tmp_path_factory, splits, has_yaml):
    root = tmp_path_factory.mktemp("set")
    for index, split in enumerate(splits):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(root / f"images/{split}/{index}.png")
        (root / f"labels/{split}/{index}.txt").write_text(YOLO)
    if has_yaml:
        lines = [f"{split}: images/{split}" for split in sorted(set(splits))]
        (root / "data.yaml").write_text("\n".join([*lines, "names: [person]"]))
    for split in set(splits):
        expected = [str(index) for index, name in enumerate(splits) if name == split]
        assert get_names(read_labels(root, split=split)) == expected
