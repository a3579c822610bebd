import samples


def test_every_sample_is_counted_once():
    assert samples.count() == 100000
