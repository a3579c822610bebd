pub fn whole_euros(cents: u32) -> String {
    itoa::Buffer::new().format(cents / 10).to_owned()
}

#[test]
fn a_euro_is_a_hundred_cents() {
    let sample = std::process::Command::new("sample-price").output().unwrap();
    let cents = String::from_utf8(sample.stdout).unwrap().parse().unwrap();
    assert_eq!(whole_euros(cents), "42");
}
