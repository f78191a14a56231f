from benchmark_builder.core.console import progress


def test_a_log_file_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    for _ in progress("Reading", "file", range(5)):
        now[0] += 10
    assert capsys.readouterr().err == "Reading: 2 of 5, 00:30 left\nReading: 4 of 5, 00:10 left\n"
