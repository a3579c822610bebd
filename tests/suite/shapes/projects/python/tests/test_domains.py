from domains import host_name


def test_a_host_name_is_in_lower_case_ascii():
    assert host_name("bücher.example") == "xn--bcher-kva.example"
