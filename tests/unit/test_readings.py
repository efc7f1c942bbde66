from clusters.drivers.readings import parse_reading


def test_a_reading_that_met_no_process_gives_no_peak():
    assert [parse_reading(f"1,0,0,{peak},-1,-1,-1,0,0,0,0,0,0").peak_memory for peak in (0, 4096)] == [None, 4096]
