from support.sweeps import frontier_of, judged, runs


def test_the_frontier_keeps_every_trade_off():
    table = {
        "base": runs(1000, peak_memory_mib=100),
        "beaten": runs(1200, peak_memory_mib=300),
        "fast": runs(1500, peak_memory_mib=200),
        "sloppy": runs(2000, [2.2] * 3, peak_memory_mib=200),
    }
    assert frontier_of(table) == ["base", "fast", "sloppy"]


def test_a_sliver_of_memory_keeps_nothing_on_the_frontier():
    table = {"base": runs(1000, peak_memory_mib=100.4), "fast": runs(1500, peak_memory_mib=100.7)}
    assert frontier_of(table) == ["fast"]


def test_noise_does_not_beat_a_configuration():
    assert frontier_of({"base": [1000, 1100, 900], "b": [1100, 950, 1000]}) == ["base", "b"]


def test_a_doubtful_configuration_is_not_on_the_frontier_and_beats_none():
    table = {"base": runs(1000, [2.0, 2.2, 1.8]), "unsure": runs(1500, [2.2, 1.9, 2.0])}
    assert judged(table)[1]["unsure"].standing == "doubtful"
    assert frontier_of(table) == ["base"]
