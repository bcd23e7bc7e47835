import json
import math
import re

import pytest
import torch
from PIL import Image

from handzoo.data.coco import read_coco, write_coco
from handzoo.data.masks import run_length_mask, run_lengths
from handzoo.data.photos import read_labelled_photos
from handzoo.data.tracking import read_clips
from handzoo.records import RecordError, read_records
from handzoo.scene import Scene

HEAD = '<?xml version="1.0"?>\n<annotation>\n<size><width>64</width><height>48</height></size>\n'
BOX = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>\n"
CONTACT_HANDS = (
    f"{HEAD}<object><name>hand</name>{BOX}<contact_state>0,1,2,0,0</contact_state></object>\n"
    "</annotation>\n"
)
DOH = (
    f"{HEAD}<object><name>hand</name>{BOX}<contactstate>4</contactstate><handside>1</handside>\n"
    "<objxmin>11.0</objxmin><objymin>21.0</objymin><objxmax>30.0</objxmax><objymax>40.0</objymax>\n"
    f"</object>\n<object><name>targetobject</name>{BOX}<objxmin>None</objxmin></object>\n"
    "</annotation>\n"
)
RECORD = {
    "source": "a.jpg",
    "width": 64,
    "height": 48,
    "hands": [
        {
            "id": 0,
            "box": [1.5, 2, 30, 40],
            "score": 0.9,
            "side": "left",
            "object": 1,
            "contact": {"none": 0, "self": None, "person": 0, "object": 1},
            "portable": 1,
        }
    ],
    "objects": [{"box": [0, 0, 5, 5]}, {"box": [20, 20, 50, 45]}],
    "faces": [{"box": [40, 0, 60, 20], "touch": 0}],
    "ignore": [[0, 40, 8, 48]],
}
HABITS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n") + "\n",
    "spaces": lambda text: (
        text.replace(",", " , ").replace(">hand<", "> hand <").replace("\n", " \n ")
    ),
    "capitals": lambda text: (
        text.upper().replace("XML VERSION", "xml version").replace("NULL", "null")
    ),
}
habits = pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def voc(root, annotation, names="a\n"):
    write(root / "Annotations" / "a.xml", annotation)
    write(root / "JPEGImages" / "a.JPG", "")
    return write(root / "ImageSets" / "Main" / "test.txt", names)


@habits
def test_contacthands_as_people_save_it(tmp_path, habit):
    (scene,) = read_labelled_photos(voc(tmp_path, habit(CONTACT_HANDS), habit("a\n")))
    assert scene.source == str(tmp_path / "JPEGImages" / "a.JPG")
    contact = {"none": 0, "self": 1, "person": None, "object": 0}
    assert scene.to_dict()["hands"] == [{"box": [10, 20, 30, 40], "contact": contact, "mask": None}]


@habits
def test_doh_as_people_save_it(tmp_path, habit):
    voc(tmp_path / "VOC2007", habit(DOH), habit("a\n"))
    (scene,) = read_labelled_photos(tmp_path)
    assert scene.hands.five_states().tolist() == [4]
    assert scene.hands.right.tolist() == [1]
    assert scene.hands.boxes.tolist() == scene.touched_boxes().tolist() == [[10, 20, 29, 39]]
    assert not scene.extra


@pytest.mark.parametrize(
    ("annotation", "old", "new", "message"),
    [
        (CONTACT_HANDS, "0,1,2,0,0", "0,1,3,0", "object[1]/contact_state is '0,1,3,0'"),
        (CONTACT_HANDS, "0,1,2,0,0", "0,1", "object[1]/contact_state is '0,1'"),
        (CONTACT_HANDS, "<xmin>11</xmin>", "", "object[1]/bndbox/xmin is missing"),
        (CONTACT_HANDS, ">40<", ">tall<", "bndbox/ymax is 'tall': expected a number"),
        (CONTACT_HANDS, ">30<", ">3<", "bndbox/xmax is '3': expected at least xmin"),
        (CONTACT_HANDS, ">64<", ">0<", "size/width is '0'"),
        (CONTACT_HANDS, "</annotation>", "", "not valid XML"),
        (DOH, ">4<", ">5<", "object[1]/contactstate is '5'"),
        (DOH, ">21.0<", ">None<", "object[1]/objymin is ''"),
        (DOH, "targetobject", "cup", "object[2]/name is 'cup'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_annotation_names_its_file_and_field(tmp_path, annotation, old, new, message):
    with pytest.raises(RecordError, match=rf"a\.xml: .*{re.escape(message)}"):
        read_labelled_photos(voc(tmp_path, annotation.replace(old, new)))


def test_voc_faults_of_layout(tmp_path):
    with pytest.raises(RecordError, match=r"test.txt, line 2: there is no Annotations/b.xml"):
        read_labelled_photos(voc(tmp_path, DOH, "a\nb\n"))
    split = voc(tmp_path, DOH)
    write(split.with_name("train.txt"), "a\n")
    with pytest.raises(RecordError, match="several splits; name one"):
        read_labelled_photos(tmp_path)
    (tmp_path / "JPEGImages" / "a.JPG").unlink()
    with pytest.raises(RecordError, match=r"not there: .*a\.jpg"):
        read_labelled_photos(split)


def test_an_object_box_that_is_not_listed_is_kept_for_evaluation(tmp_path):
    (scene,) = read_labelled_photos(voc(tmp_path, DOH.replace(">30.0<", ">31.5<")))
    assert scene.hands.object.tolist() == [0]
    assert scene.extra["touched"] == [[10, 20, 30.5, 39]]


@habits
def test_records_survive_coco(tmp_path, command, habit):
    records = write(tmp_path / "in.jsonl", (json.dumps(RECORD) + "\n") * 2)
    command("convert", records, "--to", "coco", "-o", tmp_path / "coco.json")
    coco = json.loads((tmp_path / "coco.json").read_text())
    assert coco["annotations"][0]["bbox"] == [1.5, 2, 28.5, 38]
    saved = habit(json.dumps(coco, indent=1)).replace("A.JPG", "a.jpg")
    command("convert", write(tmp_path / "b.json", saved), "--to", "records", "-o", tmp_path / "out")
    wanted = RECORD | {"source": str(tmp_path / "a.jpg")}
    assert [scene.to_dict() for scene in read_records(tmp_path / "out")] == [wanted] * 2


def test_convert_overwrites_nothing(tmp_path, command):
    records = write(tmp_path / "in.jsonl", json.dumps(RECORD))
    assert "exists already" in command("convert", records, "--to", "coco", "-o", records, status=1)
    assert json.loads(records.read_text()) == RECORD


def test_masks_survive_coco(tmp_path):
    scene = Scene.from_dict({"width": 90, "height": 70, "hands": [{"box": [7, 3, 63, 59]}]})
    scene.hands.masks = torch.zeros(1, 28, 28)
    scene.hands.masks[0, 4:20, 10:] = 1
    write_coco([scene], tmp_path / "a.json")
    assert torch.equal(read_coco(tmp_path / "a.json")[0].hands.masks, scene.hands.masks)


def test_run_lengths():
    assert run_lengths(torch.tensor([[1, 0, 0], [1, 1, 0]]).bool()) == [0, 2, 1, 1, 2]
    box = torch.tensor([0.0, 0, 10, 10])
    # 40 takes two characters, and the last two runs are stored as -10 and -5.
    plain = run_length_mask([40, 20, 15, 10, 15], [10, 10], box)
    assert torch.equal(run_length_mask("X1d0?F0", [10, 10], box), plain)


def coco(path, **annotation):
    content = {
        "categories": [{"id": 7, "name": "Left_Hand"}, {"id": 8, "name": "cup"}],
        "images": [{"id": 3, "file_name": "a.jpg", "width": "64", "height": 48}],
        "annotations": [
            {"image_id": 3, "category_id": 8, "bbox": [0, 0, 1, 1]},
            {"image_id": 3, "category_id": 7, "bbox": [10, 10, 28, 28]} | annotation,
        ],
    }
    return write(path, json.dumps(content))


def test_coco_from_another_tool(tmp_path):
    photo = write(tmp_path / "train" / "a.jpg", "")
    left_half = [[10, 10, 24, 10, 24, 38, 10, 38]]
    path = coco(tmp_path / "annotations" / "instances_train.json", segmentation=left_half)
    (scene,) = read_labelled_photos(path)
    assert (scene.source, scene.objects, scene.hands.right.tolist()) == (str(photo), None, [0])
    assert scene.hands.masks[0].mean(0).tolist() == [1] * 14 + [0] * 14


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [1, 2, 3]}, "annotations[1]: bbox is [1, 2, 3]"),
        ({"bbox": [1, 2, -3, 4]}, "annotations[1]: bbox is"),
        ({"image_id": 4}, "annotations[1]: image_id is 4"),
        ({"segmentation": {"counts": [1], "size": [2, 2]}}, "annotations[1]: segmentation"),
        ({"attributes": {"object": 9}}, "image 3: attributes.object is 9"),
        ({"attributes": {"portable": 3}}, "image 3: hands[0].portable is 3"),
    ],
)
def test_bad_coco_names_its_file_and_field(tmp_path, annotation, message):
    with pytest.raises(RecordError, match=re.escape(f"a.json: {message}")):
        read_coco(coco(tmp_path / "a.json", **annotation))


def test_mot_counts_from_one(tmp_path, command):
    hands = [{"id": 0, "box": [0, 10, 20, 40], "score": 0.5}, {"id": None, "box": [1, 1, 2, 2]}]
    frame = {"width": 64, "height": 48, "frame": 0, "hands": hands, "objects": [hands[1]]}
    lines = [json.dumps(frame | {"source": f"{folder}/v.mp4"}) for folder in "ab"]
    records = write(tmp_path / "in.jsonl", "\n".join(lines))
    command("convert", records, "--to", "mot", "-o", tmp_path / "mot")
    for folder in (tmp_path / "mot" / "a", tmp_path / "mot" / "b"):
        assert (
            folder / "v.mp4.hands.txt"
        ).read_text() == "1,1,1.00,11.00,20.00,30.00,0.5,-1,-1,-1\n"
        assert (folder / "v.mp4.objects.txt").read_text() == "1,-1,2.00,2.00,1.00,1.00,1,-1,-1,-1\n"
    photos = write(tmp_path / "photos.jsonl", json.dumps(RECORD))
    assert "videos" in command("convert", photos, "--to", "mot", "-o", tmp_path / "no", status=1)


def got10k(root, habit=str, absence="0\n1\n0\n0\n"):
    write(root / "list.txt", habit("seq_1\n"))
    write(root / "unlisted" / "groundtruth.txt", "1,1,1,1\n")
    write(root / "seq_1" / "groundtruth.txt", habit("1.0,2.0,3.0,4.0\n" * 4))
    write(root / "seq_1" / "absence.label", habit(absence))
    write(root / "seq_1" / "cover.label", habit("8\n1\n0\n3\n"))
    for number in range(4):
        Image.new("RGB", (8, 8)).save(
            root / "seq_1" / habit(f"{number + 1:08}.jpg").strip("\ufeff\n")
        )
    return root


@habits
def test_got10k_as_people_save_it(tmp_path, habit):
    (clip,) = read_clips(got10k(tmp_path, habit))
    seen, hidden = [1, 2, 4, 6], [-1] * 4
    assert clip.boxes().nan_to_num(-1).tolist() == [seen, hidden, hidden, seen]
    assert len(list(clip.frames())) == 4


def test_got10k_faults_and_test_sequences(tmp_path):
    with pytest.raises(RecordError, match=r"absence.label, line 2: expected a whole number"):
        read_clips(got10k(tmp_path, absence="0\nyes\n0\n0\n"))
    with pytest.raises(RecordError, match=r"absence.label has 1 lines for 4 boxes"):
        read_clips(got10k(tmp_path, absence="0\n"))
    write(tmp_path / "seq_1" / "groundtruth.txt", '"1","2","3","4",\n,,,\n')
    (clip,) = read_clips(tmp_path)
    assert [math.isnan(box[0]) for box in clip.labels] == [False, True, True, True]


def test_got10k_sample(shared):
    (clip,) = read_clips(shared / "reference" / "got10k-layout" / "test")
    assert clip.labels == ((395, 340, 927, 747),)
