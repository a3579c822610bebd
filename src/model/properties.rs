//! Whatever is in a file, reading it neither panics nor takes memory out of proportion.

use proptest::prelude::*;

use super::MAX_DOCUMENT;
use super::every_parser::parse_as_everything;

const SAMPLES: [&str; 5] = [
    "---\nid: a\ntitle: A: b\nagent: @claude\nafter: [b, c]\nschedule: */5 2 * * 1-5 Europe/Paris\n\
     not_before: 2027-01-31T09:00+01:00\n\
     budget: $1.50\ntimeout: 1h30m\nattempt: 2\npriority: P1\n---\n# A\n\nSee `src/a.rs`.\n",
    "---\ntarget: production\n---\n# Plan\n\n> ```sh\n> ls\n> ```\n\n## Rollback\n\n```python\n\
     pass\n```\n",
    "version: 1\nagents:\n  a: &a {kind: claude, lane: ['{a,b}/**'], egress: \
     ['*.example.com:8080'], budget: {day: 5}}\n  b: *a\n\
     workspace: {memory: 1.5g}\nguards: {deny: [rm -rf *]}\ntargets:\n  p: {user: '1:1', mounts: \
     ['/a:/b:ro']}\nconsole: {url: 'https://a.example'}\n",
    "# Read order\n\n1. [Rules](AGENTS.md) (optional)\n2. `agents/{agent}.md`, state/*.md\n",
    "// A\n{\"build\": {\"dockerfile\": \"D\", \"args\": {\"A\": \"b\"},}, \"containerEnv\": \
     {\"B\": \"c\"}}",
];

const PIECES: [&str; 30] = [
    "\n",
    "\r",
    "\t",
    " ",
    "---",
    "...",
    ":",
    ": ",
    "#",
    "[",
    "]",
    "{",
    "}",
    ",",
    "'",
    "\"",
    "*",
    "&",
    "!",
    "|",
    "> ",
    "- ",
    "```",
    "é",
    "İ",
    "\u{feff}",
    "\\",
    "99999999999999999999",
    "-1",
    "1e999",
];

/// Returns the most bytes that were held at once.
fn read_as_everything(bytes: &[u8]) -> u64 {
    allocation_counter::measure(|| parse_as_everything(bytes)).bytes_max
}

/// One of the samples, with a few pieces cut out of it or put into it.
pub fn damaged(samples: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        9 => prop::sample::select(&PIECES[..]).prop_map(Vec::from),
        1 => any::<Vec<u8>>(),
    ];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0_usize..6, piece), 0..5);
    (prop::sample::select(samples), edits).prop_map(|(sample, edits)| {
        let mut bytes = Vec::from(sample);
        for (at, cut, piece) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + cut), piece);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::with_cases(3000)
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused(bytes in damaged(&SAMPLES)) {
        prop_assert!(read_as_everything(&bytes) < 8 << 20);
    }
}

#[test]
fn a_file_that_is_built_to_unfold_does_not() {
    let laughs: String = (1..40)
        .map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1))
        .collect();
    let mut bombs = vec![format!("k0: &k0 [a]\n{laughs}")];
    bombs.extend(
        [
            "[", "{a: ", "{\"a\":", "> ", "1. ", "- ", "*a ", "[a](", "a: b\n", "`",
        ]
        .map(|piece| piece.repeat(MAX_DOCUMENT / 8 / piece.len())),
    );
    bombs.push(format!(
        "version: 1\nagents: {{a: {{kind: claude, lane: ['{}']}}}}",
        "{a,".repeat(20_000) + &"}".repeat(20_000)
    ));
    bombs.push(format!(
        "version: 1\nagents: {{a: {{kind: claude, lane: ['{}']}}}}",
        "*a".repeat(200_000)
    ));
    for bomb in bombs {
        for text in [
            format!("---\n{bomb}\n---\nWork.\n"),
            format!("labels: {bomb}"),
            bomb,
        ] {
            let held = read_as_everything(text.as_bytes());
            assert!(held < 128 << 20, "{held} bytes for {:?}", &text[..60]);
        }
    }
}
