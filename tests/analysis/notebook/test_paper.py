"""Tables and plots for a paper, across hardware, and of a whole search."""

import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from msgspec.structs import replace
from support.simulation import simulate, store_search
from support.sweeps import save, summary, sweep

from knobsweep.analysis import load
from knobsweep.base.errors import UserError
from knobsweep.base.protocol import Case
from knobsweep.base.sweep.summary import Summary

NAME = r"[a_b]&50%<i>\x"


@pytest.fixture(scope="module")
def two_cards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards")
    for hardware, base, rival in (("a100", 1000, 2000), ("h100", 3000, 1500)):
        table = {name: [summary(rate, 2.0)] * 3 for name, rate in (("base", base), (NAME, rival))}
        save(sweep(table, hardware=hardware), folder / hardware, with_steps=True)
    return load(folder)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    def trainer(configuration, round_, slot):
        size, fused = (configuration.spec.knobs[key] for key in ("size", "fused"))
        if size == 64:
            return Summary(status="oom", reason="too <b>ig"), 5.0
        rate = 100 * size * (1 + fused / 2) * (1 + round_.number % 3 / 1000)
        phases = [Case(name="data", metric="time", value=1 / size, role="phase")]
        clock = dict.fromkeys(("sustained_step_time_s", "uncut_step_time_s"), 1000 / rate)
        clock |= {"first_step": 1, "last_step": 1000, "last_step_ended_s": 1e6 / rate}
        return replace(summary(rate, 2.0, peak_memory_mib=size, **clock), cases=phases), 60.0

    knobs = ("+knobs.size=8,64,16", "+knobs.fused=0,1", "job.tokens=1e9")
    folder = store_search(
        tmp_path_factory.mktemp("search"), *knobs, "max_trials=20", "hardware.price_per_gpu_hour=2"
    )
    simulate(folder, trainer)
    return load(folder)


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_printed_matrix_comes_as_latex_with_names_as_text(two_cards):
    lines = two_cards.select(hardware="a100").to_latex(["configuration", "speed-up"]).splitlines()
    assert lines == [
        *(r"\begin{tabular}{lr}", r"\toprule", r"configuration & speed-up \\", r"\midrule"),
        r"base & 1.00$\times$ \\",
        r"\textbf{{[}a\_b]\&50\%\textless{}i\textgreater{}\textbackslash{}x} & "
        r"\textbf{2.00$\times$} \\",
        *(r"\bottomrule", r"\end{tabular}"),
    ]
    with pytest.raises(UserError, match="Did you mean 'speed-up'"):
        two_cards.to_latex(["speedup"])


def test_one_table_spans_the_hardware(two_cards):
    rows = [line.split(" | ") for line in two_cards.to_markdown().splitlines()]
    assert [(row[0], row[4]) for row in rows[2:]] == [
        *(("| a100", "1.00×"), ("| a100", "2.00×"), ("| h100", "1.00×"), ("| h100", "0.50×")),
    ]
    styled = two_cards.styled()
    assert list(styled.data["configuration"]) == ["base", NAME] * 2
    assert "<i>" not in styled.to_html()
    assert list(two_cards.matrix())[:5] == ["name", "hardware", "status", "value", "measure"]


def test_plots_span_the_hardware(two_cards):
    speedups = two_cards.plot_speedups(Figure().add_subplot())
    assert labels(speedups) == [f"a100 {NAME}", "a100 base", "h100 base", f"h100 {NAME}"]
    bars = two_cards.plot_hardware(Figure().add_subplot())
    assert [bar.get_width() for bar in bars.patches] == pytest.approx([1000, 2000, 3000])
    figure = two_cards.plot_quality().figure
    assert [(ax.get_title("right"), ax.has_data()) for ax in figure.axes] == [
        *(("a100", True), ("h100", True))
    ]
    pyplot.close(figure)


def test_a_search_shows_each_configuration_by_its_knobs(search):
    screened = search.screened
    assert list(screened)[:5] == ["configuration", "speedup", "outcome", "size", "fused"]
    assert screened.loc[0, ["outcome", "size", "fused", "data_s"]].tolist() == [
        "best",
        16,
        1,
        1 / 16,
    ]
    assert screened["speedup"][0] == pytest.approx(3, rel=0.01)
    assert set(screened.query("size == 64")["outcome"]) == {"oom"}
    ax = search.plot_search(Figure().add_subplot())
    assert (labels(ax), len(ax.lines)) == (["size", "fused", "net speed-up"], len(screened))
    assert [text.get_text() for text in ax.texts[:3]] == ["8", "16", "64"]
    assert len(labels(search.plot_phases(Figure().add_subplot()))) == screened["speedup"].count()


def test_the_page_of_a_search_has_all_of_it_and_the_job(search, tmp_path):
    page = search.to_html(tmp_path / "page.html").read_text()
    for shown in (page, search._repr_html_()):
        assert "oom: too &lt;b&gt;ig" in shown
        assert "The job: 1,000,000,000 tokens" in shown
    assert 'alt="Each screened configuration, by its knobs"' in page
    assert 'alt="Peak memory' in page


def test_a_table_has_a_column_for_each_knob_and_may_float(search):
    lines = search.to_latex(caption=r"At 95\%", label="tab:speed").splitlines()
    assert lines[:4] == [
        r"\begin{table}",
        r"\centering",
        r"\caption{At 95\%}",
        r"\label{tab:speed}",
    ]
    assert (lines[6].split(" & ")[:2], lines[-1]) == (["size", "fused"], r"\end{table}")
    assert search.styled(["size", "fused", "status"]).data.iloc[0].tolist() == [
        "8",
        "0",
        "baseline",
    ]
    with pytest.raises(UserError, match="needs `caption=`"):
        search.to_latex(label="tab:speed")


def test_the_rate_over_steps_is_sustained_and_not_that_of_single_steps(tmp_path):
    rates = (f"step={step} tps={300 if step % 2 else 100} loss=2\n" for step in range(1, 651))
    (tmp_path / "a.log").write_text("".join(rates))
    (line,) = load(tmp_path / "a.log").plot_rates(Figure().add_subplot()).lines
    assert list(line.get_ydata()) == pytest.approx([150] * 31)


def test_the_seed_is_the_one_that_the_trainer_used(tmp_path):
    table = {"base": [summary(1000, facts={"probe.seed": 42})] * 2}
    assert list(load(save(sweep(table), tmp_path)).trials["seed"]) == [42, 42]
