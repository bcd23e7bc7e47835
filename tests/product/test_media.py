import json
import runpy
import struct
import time
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from handzoo.media import photos
from handzoo.media.errors import MediaError
from handzoo.media.files import find_media, is_video
from handzoo.media.photos import read_photo, read_reduced_photo
from handzoo.media.prefetch import prefetched_batches
from handzoo.media.video import read_video

CAUSES = {"not a video": "not an image or video", "macOS sidecar": "not an image or video"}


def difference(a, b, gray=False):
    a, b = (photos.to_pillow(x).resize((80, 60), Image.Resampling.BOX) for x in (a, b))
    a, b = (np.asarray(x.convert("L" if gray else "RGB"), float) for x in (a, b))
    return np.abs(a - b).mean()


def write_forms(shared, folder, writer, source):
    write = runpy.run_path(str(shared / "tools/ordinary_media.py"))[writer]
    expected = json.loads(write(shared / "data/videos/demo" / source, folder, 160).read_bytes())
    found = {path.name for path in find_media(folder, lambda _: False, pytest.fail)}
    assert found == {n for n, entry in expected["files"].items() if "skip_in_folder" not in entry}
    return expected


def assert_refused(path, cause):
    with pytest.raises(MediaError) as error:
        list(read_video(path)) if is_video(path) else read_photo(path)
    assert CAUSES.get(cause, cause) in str(error.value).partition(f"{path}: ")[2]


def test_every_ordinary_photo_gives_the_clean_picture(shared, tmp_path):
    expected = write_forms(shared, tmp_path, "write_photos", "sign_eat.jpg")
    clean = read_photo(tmp_path / expected["clean"])
    for name, entry in expected["files"].items():
        if entry["expect"] == "error":
            assert_refused(tmp_path / name, entry["cause"])
            continue
        pixels, size = read_reduced_photo(tmp_path / name, 1000)
        assert not is_video(tmp_path / name), name
        assert list(size) == [round(n * entry["scale"]) for n in expected["size"]], name
        assert max(pixels.shape) < 2000 and pixels.dtype == torch.uint8, name
        assert difference(pixels, clean, entry["expect"] == "same_gray") < 2, name


def test_every_ordinary_clip_gives_the_clean_frames(shared, tmp_path):
    expected = write_forms(shared, tmp_path, "write_clips", "signing_face_touch.mp4")
    clean = list(read_video(tmp_path / expected["clean"]))
    for name, entry in expected["files"].items():
        if entry["expect"] == "error":
            assert_refused(tmp_path / name, entry["cause"])
            continue
        frames = list(read_video(tmp_path / name))
        assert is_video(tmp_path / name), name
        times = pytest.approx(entry["times"], abs=entry["time_tolerance"])
        assert [frame.time for frame in frames] == times, name
        assert frames[0].pixels.shape[2] == round(expected["size"][0] * entry["scale"]), name
        assert difference(frames[-1].pixels, clean[entry["frames"][-1]].pixels) < 4, name


def encode(path, images, codec="libx264", seconds_of_sound=0, **display):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, width=images[0].width, height=images[0].height)
        sound = container.add_stream("aac", 8000, layout="mono") if seconds_of_sound else None
        if display:
            stream.set_display_rotation(**display)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))
        if sound:
            samples = np.zeros((1, 8000 * seconds_of_sound), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(sound.encode(silence) + sound.encode(None))
    return path


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_as_a_player_does(tmp_path, picture, degrees, mirrored):
    stored = picture((0, 0, 16, 32))
    (frame,) = read_video(encode(tmp_path / "a.mp4", [stored], degrees=degrees, hflip=mirrored))
    shown = photos.from_pillow(stored.rotate(degrees, expand=True))
    assert frame.pixels.shape == shown.shape
    assert difference(frame.pixels, shown.flip(2) if mirrored else shown) < 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
def test_sound_that_outlasts_the_picture_is_no_early_ending(tmp_path, picture, name):
    path = encode(tmp_path / name, [picture()] * 10, seconds_of_sound=4)
    assert len(list(read_video(path))) == 10


def test_a_title_in_a_legacy_encoding_is_no_fault(tmp_path, picture):
    path = encode(tmp_path / "a.avi", [picture()] * 3, "mpeg4")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "café".encode("cp1252")))
    assert len(list(read_video(path))) == 3


def test_an_avi_cut_between_frames_is_truncated(tmp_path, picture):
    path = encode(tmp_path / "a.avi", [picture()] * 30, "mpeg4")
    with av.open(str(path)) as container:
        cut = list(container.demux())[14]
    path.write_bytes(path.read_bytes()[: cut.pos + cut.size])
    assert_refused(path, "truncated")


def test_written_timestamps_read_back(tmp_path, write_clip, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = [0, 0.04, 0.5, 0.52, 3]
    assert [frame.time for frame in read_video(write_clip("12:30.mp4", times))] == times


@pytest.mark.parametrize(("fps", "kept"), [(2.5, [0, 4, 8]), (10, range(12)), (60, range(12))])
def test_fps_keeps_the_sources_frame_numbers(tmp_path, write_clip, fps, kept):
    frames = read_video(write_clip(tmp_path / "a.mp4"), fps)
    assert [(frame.index, frame.time) for frame in frames] == [(n, n / 10) for n in kept]


def test_only_media_is_found_in_a_folder(tmp_path, picture):
    (tmp_path / "notes.txt").write_text("Shopping list\n" * 500)
    (tmp_path / "table.csv").write_text("a,b\n1,2\n" * 500)
    (tmp_path / "empty").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    picture().save(tmp_path / "scan.dat", "PNG")
    assert list(find_media(tmp_path, lambda _: False, pytest.fail)) == [tmp_path / "scan.dat"]


def test_heic_without_the_extra_says_how_to_get_it(tmp_path, picture, monkeypatch):
    assert photos.has_heic()
    picture().save(tmp_path / "phone", "HEIF")
    monkeypatch.setattr(photos, "has_heic", lambda: False)
    assert_refused(tmp_path / "phone", "pip install pillow-heif")


@pytest.mark.parametrize(("width", "cause"), [(16_320, "truncated"), (30_000, "256 megapixels")])
def test_the_pixel_limit_is_above_phones_and_read_from_the_header(tmp_path, width, cause):
    Image.new("1", (1, 1)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    struct.pack_into(">II", data, 16, width, 12_240)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    assert_refused(path, cause)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.png").unique().tolist() == [255]


def test_decoding_runs_ahead_by_a_bounded_amount():
    made = []
    batches = prefetched_batches((made.append(n) or n for n in range(1000)), 2)
    assert next(batches) == [0, 1]
    deadline = time.monotonic() + 30
    while len(made) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(made) == 5
    batches.close()
    assert len(made) == 5


def test_predict_takes_every_kind_of_picture(model, picture, tmp_path):
    picture().save(path := tmp_path / "a.png")
    array, tensor = np.asarray(picture()), read_photo(path)
    from_bgr = array[..., ::-1].copy()[..., ::-1]
    rgba = np.asarray(picture().convert("RGBA"))
    for image in (path, str(path), picture(), array, array / 255, from_bgr, rgba, tensor / 255):
        scene = model.predict(image)
        assert torch.equal(scene.image, tensor) and not scene.hands.contact.requires_grad
        assert scene.source == (str(path) if isinstance(image, str | Path) else None)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.full((3, 8, 8), 200.0), r"in \[0, 1\]"),
        (torch.full((3, 8, 8), torch.nan), r"in \[0, 1\]"),
        (torch.zeros(8, 8, 3), r"\[3, H, W\]"),
        (np.zeros((3, 8, 8)), r"\[H, W, 3\]"),
        (np.zeros((8, 8, 3), int), "uint8 or floating"),
    ],
)
def test_predict_refuses_what_it_would_misread(model, image, message):
    with pytest.raises(ValueError, match=message):
        model.predict(image)


def test_stream_threads_a_fresh_state_through_each_video(model, tmp_path, write_clip):
    states = []

    def advance(images, times, state):
        states.append(state)
        return model(images), times[-1]

    model.advance, path = advance, write_clip(tmp_path / "a.mp4")
    for _ in range(2):
        scenes = []
        for scene in model.stream(path, batch=5):
            assert torch.is_grad_enabled()
            scenes.append((scene.source, scene.frame, scene.time, scene.hands.boxes[0, 0].item()))
        assert scenes == [(str(path), n, n / 10, 2 * n) for n in range(12)]
    assert states == [None, 0.4, 0.9] * 2
