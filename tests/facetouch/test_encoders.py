import pytest
import torch

from handzoo.models.facetouch.classifier import TouchClassifier
from handzoo.models.facetouch.encoders import DEFAULT_ENCODER, ENCODERS


def size(module):
    return sum(weight.numel() for weight in module.parameters())


def test_imagesig_has_the_papers_size():
    assert size(TouchClassifier("imagesig", "supervised")) == 37_112


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("resnet50_v2", 23.6),
        ("mobilenet_v1", 3.2),
        ("mobilenet_v2", 2.2),
        ("mobilenet_v3", 3.0),
        ("vgg16", 14.7),
        ("vit", 7.9),
        ("imagesig", 0.035),
    ],
)
def test_each_encoder_classifies_and_explains(name, millions):
    torch.manual_seed(0)
    classifier = TouchClassifier(name).eval()
    encoder = classifier.encoder
    frozen = [weight.numel() for weight in encoder.parameters() if not weight.requires_grad]
    assert (sum(frozen) or size(encoder)) / 1e6 == pytest.approx(millions, rel=0.06)
    with torch.inference_mode():
        features = encoder.fixed(torch.rand(2, 3, 64, 64) * 255)
        assert classifier(features).shape == (2,)
        heat = classifier.gradcam(features)
    assert heat.shape[0] == 2 and heat.shape[1] > 1 and heat.min() >= 0 and heat.max() <= 1
    assert all(weight.grad is None for weight in classifier.parameters())


def test_gradcam_points_at_the_evidence():
    classifier = TouchClassifier(DEFAULT_ENCODER, "supervised").eval()
    for weight in classifier.parameters():
        torch.nn.init.zeros_(weight)
    with torch.no_grad():
        # Channel 0 speaks for a touch, and channel 1 against.
        classifier.encoder.parts[1].weight[[0, 1], [0, 1]] = 1
        classifier.encoder.summarise[1].weight[[0, 1], [0, 1]] = 1
        classifier.head[1].weight[[1, 0], [0, 1]] = 1
    tokens = torch.zeros(1, 384, 8, 8)
    tokens[0, 0, 2, 5] = tokens[0, 1, 6, 1] = 3
    assert classifier.gradcam(tokens).nonzero().tolist() == [[0, 2, 5]]


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match=", ".join(ENCODERS)):
        TouchClassifier("alexnet")
    with pytest.raises(ValueError, match="contrastive, supervised"):
        TouchClassifier(regime="scl")
