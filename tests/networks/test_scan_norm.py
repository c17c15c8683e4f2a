"""Normalising by the scan at hand."""

from copy import deepcopy

import torch

from modalshift.networks.scan_norm import needs_whole_scan, normalise_by_scan
from modalshift.networks.unet import UNet


def test_it_equals_batch_norm_on_the_slices_given_in_training_and_prediction():
    torch.manual_seed(0)
    reference, slices = UNet(3, (4, 8, 8, 8)).train(), torch.rand(5, 1, 32, 48)
    normalise_by_scan(network := deepcopy(reference))
    assert needs_whole_scan(network)
    assert not needs_whole_scan(reference)
    for training in (True, False):
        found = network.train(training)(slices)
        torch.testing.assert_close(found, reference(slices), atol=1e-4, rtol=1e-4)
