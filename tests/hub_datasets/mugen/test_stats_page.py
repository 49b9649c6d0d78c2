from collections import Counter

import mugen_story as ms
from mugen_story.hub_datasets.game.events import INTERACTIONS
from mugen_story.hub_datasets.mugen.captions import attach_captions
from mugen_story.hub_datasets.mugen.stats_page import write_stats_page


def test_statistics_match_rows_and_captions_are_escaped(dataset, tmp_path):
    rows = list(ms.load_mugen(dataset, modalities=("events", "text")))
    (tmp_path / "c.csv").write_text(f"id,text\n{rows[0]['id']},<script>Mugen ran over two mice</script>\n")
    attach_captions(dataset, tmp_path / "c.csv", tmp_path / "data")
    stats = write_stats_page(tmp_path / "data", tmp_path / "stats.html")
    assert stats.rows == {"train": 54, "validation": 3, "test": 3}
    assert stats.mentions["manual text"] == {"mugen": 1, "run": 1, "mouse": 1}
    row_counts = Counter(kind for row in rows for kind in {event["kind"] for event in row["events"]})
    assert [stats.occurrences["train"][f"interactions/{kind}"] for kind in INTERACTIONS] == [
        row_counts[kind] for kind in INTERACTIONS
    ]
    # The last entity is Mugen, who is always in the center column.
    assert stats.position_counts[-1].sum() == stats.position_counts[-1, :, 24].sum() == 60 * 96
    page = (tmp_path / "stats.html").read_text()
    assert (page.count("<img"), page.count("<video")) == (6, 6)
    assert "<script>" not in page and "&lt;script&gt;Mugen ran" in page
