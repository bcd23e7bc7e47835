import json
import os
import shutil
import signal
from pathlib import Path

import av
import pytest
from PIL import Image
from typer.testing import CliRunner

from handzoo import read_labels, read_records, zoo
from handzoo.cli import app
from handzoo.jobs import Job, run
from handzoo.media.video import read_video

SCRIPT = [Path(__file__).with_name("red_square.py"), "detect", "--model", "model", "-o", "out"]
LEFT_EDGES = {"photos/a.png": [0], "photos/b.png": [8], "photos/c.png": [16]}


def left_edges(out="out"):
    scenes = list(read_records(out))
    edges = {scene.source: scene.hands.boxes[:, 0].tolist() for scene in scenes}
    assert len(edges) == len(scenes)
    return edges


def stamps(pattern="*.jsonl"):
    return {path: path.stat().st_mtime_ns for path in Path("out").rglob(pattern)}


def correct(path=Path("out/photos/a.png.jsonl")):
    record = json.loads(path.read_bytes())
    record["hands"][0]["box"][0] = 5
    path.write_text(json.dumps(record))


def test_a_folder_gives_records_pictures_and_settings(detect, model, project, monkeypatch):
    assert detect("photos", "photos/a.png", "--batch", 2).exit_code == 0
    assert left_edges() == LEFT_EDGES
    with Image.open("out/photos/a.png.annotated.jpg") as annotated:
        assert annotated.size == (64, 48)
    settings = json.loads(Path("out/run.json").read_bytes())
    assert settings["weights_sha256"] == model.weights_hash() and settings["format_version"] == 1
    monkeypatch.chdir(project.parent)
    assert next(read_labels(project / "out")).source == str(project / "photos/a.png")


def test_no_path_runs_the_bundled_photo(detect):
    assert detect().exit_code == 0
    (scene,) = read_labels("out")
    assert Path(scene.source).parent.name == "samples"


def test_a_video_gives_a_record_a_frame_and_keeps_its_timing(detect, write_clip):
    times = [0, 0.1, 0.2, 0.7, 0.8]
    assert detect(write_clip("clip.mp4", times)).exit_code == 0
    assert [(scene.frame, scene.time) for scene in read_records("out")] == list(enumerate(times))
    assert [frame.time for frame in read_video("out/project/clip.mp4.annotated.mp4")] == times


def test_a_big_photos_boxes_are_in_its_own_upright_pixels(detect, picture):
    exif = Image.Exif()
    exif[274] = 6
    upright = picture((400, 800, 800, 1600), (1000, 4000))
    upright.rotate(90, expand=True).save("big.jpg", exif=exif)
    detect("big.jpg")
    (scene,) = read_records("out")
    assert (scene.width, scene.height) == (1000, 4000)
    assert scene.hands.boxes[0].tolist() == pytest.approx([400, 800, 800, 1600], abs=2)


def test_bad_files_are_named_and_the_rest_go_on(detect, picture):
    Path("photos/b.png").write_bytes(Path("photos/b.png").read_bytes()[:80])
    Path("photos/text.mp4").write_text("Shopping list")
    Path("photos/gone.jpg").symlink_to("nowhere")
    picture(size=(64, 13)).save("photos/crowd.png")
    done = detect("photos", "missing.jpg", "--batch", 4)
    assert done.exit_code == 1
    for name in ("b.png", "text.mp4", "gone.jpg", "missing.jpg", "crowd.png: too many pairs"):
        assert done.stderr.count(name) == 1
    assert list(left_edges()) == ["photos/a.png", "photos/c.png"]


def test_a_cut_video_keeps_its_frames_apart_from_finished_results(detect, write_clip):
    whole = write_clip("whole.mp4", [n / 10 for n in range(100)])
    with av.open(whole) as source, av.open("photos/cut.mkv", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[:-1]:
            packet.stream = stream
            target.mux(packet)
    os.truncate("photos/cut.mkv", os.path.getsize("photos/cut.mkv") * 3 // 4)
    done = detect("photos")
    assert done.exit_code == 1 and "cut.mkv: truncated" in done.stderr
    assert left_edges() == LEFT_EDGES
    assert 10 < len(list(read_records("out/photos/cut.mkv.jsonl.incomplete"))) < 100


def test_a_rerun_does_nothing_again_however_the_files_are_named(detect, project):
    detect("photos")
    before = stamps()
    os.utime("photos/a.png")
    assert detect(project / "photos/a.png", "./photos/../photos").exit_code == 0
    assert stamps() == before


def test_a_moved_project_resumes(detect, project, monkeypatch):
    detect("photos")
    before = stamps()
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    detect("photos")
    assert stamps() == before and len(list(read_labels("out"))) == 3


def test_a_changed_input_is_done_again_even_with_the_same_size_and_time(detect, picture):
    picture((0, 0, 9, 9)).save("a.bmp")
    detect("a.bmp")
    then = os.stat("a.bmp")
    picture((30, 0, 39, 9)).save("a.bmp")
    os.utime("a.bmp", ns=(then.st_atime_ns, then.st_mtime_ns))
    detect("a.bmp")
    assert left_edges() == {"a.bmp": [30]}


def test_pictures_are_added_after_a_run_without_them(detect):
    detect("photos", "--no-draw")
    assert not stamps("*.jpg")
    detect("photos")
    assert len(stamps("*.jpg")) == 3 and left_edges() == LEFT_EDGES


def test_results_of_different_settings_never_mix(detect, model):
    detect("photos")
    refused = detect("photos/a.png", "--min-score", 0.95)
    assert refused.exit_code == 1 and "min_score 0.5 -> 0.95" in refused.stderr
    assert left_edges() == LEFT_EDGES
    assert detect("photos", "--min-score", 0.95).exit_code == 0
    assert left_edges() == {source: [] for source in LEFT_EDGES}
    model.contact.bias.data += 1
    model.save_pretrained("model")
    assert "weights_sha256" in detect("photos/a.png", "--min-score", 0.95).stderr


def test_corrections_outlive_reruns_new_settings_and_new_inputs(detect):
    detect("photos")
    correct()
    for options in ([], ["--min-score", 0.95], []):
        assert detect("photos", *options).exit_code == 0
        assert left_edges()["photos/a.png"] == [5]
    shutil.copy("photos/c.png", "photos/a.png")
    detect("photos")
    assert left_edges()["photos/a.png"] == [16]
    assert left_edges("out/photos/a.png.jsonl.corrected-1") == {"photos/a.png": [5]}


def test_same_names_in_different_folders_stay_apart(detect):
    Path("other/photos").mkdir(parents=True)
    shutil.copy("photos/c.png", "other/photos/a.png")
    detect("photos")
    detect("other/photos")
    assert left_edges() == LEFT_EDGES | {"other/photos/a.png": [16]}


@pytest.mark.parametrize("out", [".", "photos", "photos/results"])
def test_outputs_neither_overwrite_inputs_nor_become_them(detect, out):
    before = {path: path.read_bytes() for path in Path("photos").iterdir()}
    for _ in range(2):
        assert detect("photos", "-o", out).exit_code == 0
    assert left_edges(out) == LEFT_EDGES
    assert {path: path.read_bytes() for path in before} == before
    refused = detect(next(Path(out).rglob("*.annotated.jpg")), "-o", out)
    assert refused.exit_code == 1 and "among the results" in refused.stderr


def test_awkward_names_resolve_again(detect):
    names = ["x" * 251 + ".png", ".hidden.png", "手 [1] 100%.png", "line\nbreak.png"]
    for name in names:
        shutil.copy("photos/a.png", name)
    assert detect(*names).exit_code == 0
    assert {Path(scene.source).name for scene in read_labels("out")} == set(names)


def test_a_killed_run_resumes_without_losing_finished_files(detect, python, write_clip):
    for name in ("first", "second"):
        write_clip(f"photos/{name}.mp4")
    killed = python(*SCRIPT, "photos", KILL_AT_PICTURE="20")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    finished = stamps()
    assert len(finished) == 4
    assert detect("photos").exit_code == 0
    assert finished.items() < stamps().items() and len(stamps("*.mp4")) == 2
    scenes = list(read_records("out"))
    assert len({(scene.source, scene.frame) for scene in scenes}) == len(scenes) == 27


def test_processes_take_different_files(detect, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, sources in (("1", ["photos/b.png"]), ("0", list(LEFT_EDGES))):
        monkeypatch.setenv("RANK", rank)
        assert "Already" not in detect("photos").stdout
        assert list(left_edges()) == sources


def test_under_torchrun_one_bad_file_stops_no_other_process(project, python, write_clip):
    Path("bad.jpg").touch()
    write_clip("long.mp4", [n / 10 for n in range(500)])
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = python(*launch, "--nproc-per-node=2", *SCRIPT, "bad.jpg", "long.mp4")
    assert done.returncode != 0 and "bad.jpg: the file is empty" in done.stderr
    assert len(list(read_records("out"))) == 500


def test_a_command_plugs_in_its_own_outputs(model, project, write_clip):
    class Count(Job):
        command, takes_photos = "count", False

        def finish_video(self, records, output):
            output(".count.txt").write_text(str(len(list(read_records(records)))))

        def finish_run(self, out, records):
            counts = [path.with_suffix(".count.txt").read_text() for path in records]
            (out / "counts.txt").write_text(" ".join(counts))

    write_clip("photos/a.mp4")
    assert not run(Count(model), [Path("photos")], Path("out")).failures
    write_clip("photos/b.mp4", [0, 0.1])
    report = run(Count(model), [Path("photos"), Path("photos/a.png")], Path("out"))
    assert report.failures == ["photos/a.png: not a video, which count needs"]
    assert Path("out/counts.txt").read_text() == "12 2"
    with pytest.raises(ValueError, match="command count -> detect"):
        run(Job(model), [Path("photos")], Path("out"))


def test_help_and_import_do_not_wait_for_torch(python):
    done = python("-X", "importtime", "-m", "handzoo", "detect", "--help")
    assert "--min-score" in done.stdout and " torch" not in done.stderr


def test_doctor_names_broken_weights(model, monkeypatch, tmp_path):
    model.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    monkeypatch.setattr(zoo, "ZOO", {"red_square": zoo.Entry("red_square:RedSquare", file)})
    healthy = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    assert healthy.exit_code == 0 and "CPU kernels" in healthy.stdout
    file.write_bytes(b"?")
    broken = CliRunner().invoke(app, ["doctor"])
    assert broken.exit_code == 1 and f"{file} is corrupt" in broken.stdout
