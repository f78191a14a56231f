import runpy
import sys

import pytest
import torch


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU it runs at the papers' size, for minutes")
def test_it_trains_and_decodes_every_model(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu_check"])
    runpy.run_module("benchmarks.gpu_check", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("4 of 4 decoded alike") == 14
    assert printed.count("2 of 2 decoded alike") == 2
    assert printed.count(" hours\n") == 2
