import pytest
import torch

from handzoo.models.base import TRUNK_FILE, pretrained_trunk
from handzoo.models.close_up import CloseUpEncoder
from handzoo.models.frame import FRAME_DEPTH, Frame
from handzoo.models.trunk import WIDTH, normalise


@pytest.fixture(scope="module")
def trunk():
    return pretrained_trunk()


@pytest.mark.parametrize("size", [(112, 112), (266, 350)])
@torch.no_grad()
def test_features_equal_those_of_transformers(trunk, size):
    from transformers import Dinov2Model

    published = Dinov2Model.from_pretrained(TRUNK_FILE.repo, revision=TRUNK_FILE.revision)
    pixels = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0)) * 255
    hidden = published(normalise(pixels), output_hidden_states=True).hidden_states[FRAME_DEPTH]
    expected = torch.nn.functional.layer_norm(hidden, (WIDTH,), eps=1e-6)
    summary, tokens = trunk(pixels, FRAME_DEPTH)
    torch.testing.assert_close(summary, expected[:, 0], atol=1e-3, rtol=0)
    torch.testing.assert_close(tokens.flatten(2).mT, expected[:, 1:], atol=1e-3, rtol=0)


def test_adapters_give_the_same_features_in_training_and_inference(trunk):
    torch.manual_seed(0)
    encoder, crops = CloseUpEncoder(2, 4), torch.rand(2, 3, 112, 112) * 255
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    trained = encoder(trunk, crops)[1]
    with torch.no_grad():
        torch.testing.assert_close(encoder(trunk, crops)[1], trained, atol=1e-3, rtol=0)
        assert (trunk(crops, len(trunk.blocks))[1] - trained).abs().mean() > 1e-2


def test_a_crop_is_placed_in_source_pixels():
    pixels = torch.zeros(3, 50, 100, dtype=torch.uint8)
    pixels[:, 10:20, 60:70] = 200
    frame = Frame(torch.zeros(WIDTH, 1, 1), pixels, width=400, height=200)
    inside, outside = frame.crop(torch.tensor([[244.0, 44, 276, 76], [0, 0, 200, 200]]), 8)
    torch.testing.assert_close(inside, torch.full((3, 8, 8), 200.0))
    assert outside.max() == 0
