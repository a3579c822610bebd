use base64::prelude::*;

use super::*;

const VALUE: &str = "made/up+\"sec\\ret\" 100%25 é?>>???";

fn redact(secrets: &[&str], text: &str, chunk_size: usize) -> String {
    let mut redactor = Redactor::new(secrets.iter().copied());
    let mut clean: Vec<u8> = text
        .as_bytes()
        .chunks(chunk_size)
        .flat_map(|chunk| redactor.push(chunk))
        .collect();
    clean.extend(redactor.finish());
    String::from_utf8(clean).unwrap()
}

fn wrapped(text: &str, width: usize, separator: &str) -> String {
    let lines: Vec<&str> = text
        .as_bytes()
        .chunks(width)
        .map(|line| str::from_utf8(line).unwrap())
        .collect();
    lines.join(separator)
}

fn tokens() -> Vec<String> {
    let random = "Made0Up1".repeat(8);
    let prefixes = "sk-ant-oat01- sk-ant-ort01- sk-proj- sk-admin- sk- rt_ rt.1. \
        eyJhbGciOiJSUzI1NiJ9.e30. ya29.a0 1//0g AIza ghp_ github_pat_ glpat- xoxb- sk_live_ \
        AGE-SECRET-KEY-1";
    let mut tokens: Vec<String> = prefixes
        .split(' ')
        .map(|prefix| format!("{prefix}{random}"))
        .collect();
    tokens.push(format!("AKIA{}", "MADE0UP1".repeat(2)));
    let label = "RSA PRIVATE KEY";
    tokens.push(format!(
        "-----BEGIN {label}-----\n{random}\n{random}\nEnd=\n-----END {label}-----"
    ));
    tokens
}

#[test]
fn a_secret_is_masked_wherever_the_stream_is_cut() {
    let text = "a hunter2 b hunter2-long c hunt";
    for size in 1..=text.len() {
        let clean = redact(&["hunter2", "hunter2-long", ""], text, size);
        assert_eq!(
            clean, "a [redacted] b [redacted] c hunt",
            "chunks of {size}"
        );
    }
}

#[test]
fn values_and_formats_are_masked_whole_in_every_encoding() {
    for secret in tokens().iter().map(String::as_str).chain([VALUE]) {
        let json = |text: &str| {
            let quoted = serde_json::to_string(text).unwrap();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let url =
            |text: &str| -> String { text.bytes().map(|byte| format!("%{byte:02X}")).collect() };
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        let base64 = BASE64_STANDARD_NO_PAD.encode(secret);
        let forms = [
            secret.to_owned(),
            json(secret),
            json(&json(secret)),
            json(secret).replace('é', "\\u00e9"),
            url(secret),
            BASE64_URL_SAFE_NO_PAD.encode(secret),
            base64.replace('+', "%2B").replace('/', "\\/"),
            wrapped(&base64, 16, "\r\n    "),
            json(&wrapped(&base64, 16, "\n")),
            wrapped(&hex, 60, "\n"),
            wrapped(&hex, 2, " "),
            wrapped(&hex.to_uppercase(), 2, ":"),
            base64,
        ];
        for form in forms {
            for size in [1, 7, 1000] {
                assert_eq!(
                    redact(&[VALUE], &format!("is={form}, ok"), size),
                    "is=[redacted], ok",
                    "{form}"
                );
            }
        }
    }
}

#[test]
fn base64_is_masked_wherever_the_secret_starts_and_the_line_breaks() {
    for secret in [VALUE, &tokens()[0]] {
        for indent in 0..60 {
            let text = wrapped(
                &BASE64_STANDARD.encode(format!("{}{secret}\n", " ".repeat(indent))),
                76,
                "\n",
            );
            for size in [77, 1000] {
                let clean = redact(&[VALUE], &text, size)
                    .replace("[redacted]", "")
                    .replace('\n', "");
                let allowed = indent * 4 / 3 + 4 + if size == 77 { MAX_UNHELD } else { 0 };
                assert!(clean.len() <= allowed, "{clean}");
            }
        }
    }
}

#[test]
fn a_token_is_masked_after_an_escape_and_through_colours() {
    let rest = "Made0Up1".repeat(5);
    assert_eq!(redact(&[], &format!("a\\nghp_{rest}"), 3), "a\\n[redacted]");
    let coloured = format!("\x1b[01;31m\x1b[Kghp_\x1b[m\x1b[K{rest}\n");
    assert_eq!(redact(&[], &coloured, 3), "\x1b[01;31m\x1b[K[redacted]\n");
}

#[test]
fn a_private_key_is_masked_when_its_lines_are_numbered_or_it_is_cut_short() {
    let line = "Made0Up1".repeat(8);
    let text = format!(
        "1: -----BEGIN {} KEY-----\n2: {line}\n3: {line}\n$ ls\n",
        "PRIVATE"
    );
    assert_eq!(redact(&[], &text, 5), "1: [redacted]\n$ ls\n");
}

#[test]
fn words_are_left_alone() {
    let text = "disk-admin-alert-for-the-monitoring-stack sk-ant-... ASIAPACIFICREGIONALSALES \
        50% \\ test_rt_scheduler_handles_priority_inversion_well \
        -----BEGIN CERTIFICATE----- é";
    assert_eq!(redact(&[], text, 4), text);
}

#[test]
fn names_are_left_alone_in_every_encoding() {
    for name in [
        "aws_route_table.rt_private_eu_west_1a_production.id",
        "rt_PRIVATE_EU_WEST_1A_PRODUCTION_TABLE_ID",
        "disk-admin-alert-for-the-monitoring-stack",
        "sk-admin-alert-for-the-monitoring-stack",
        "task-proj-Alert-for-the-2nd-monitoring-stack",
    ] {
        for indent in 0..20 {
            let plain = format!("{}{name}", " ".repeat(indent));
            let hex = plain.bytes().map(|byte| format!("{byte:02x}")).collect();
            for text in [BASE64_STANDARD.encode(&plain), hex, plain] {
                assert_eq!(redact(&[], &text, 1), text);
                assert_eq!(redact(&[], &text, 1000), text);
            }
        }
    }
}

#[test]
fn an_encoded_token_is_masked_whatever_comes_before_it_or_its_encoding() {
    let token = &tokens()[0];
    for outside in [
        "",
        "Basic ",
        "https://example.com/path/",
        "KEY_",
        "a\\n",
        "key%3D",
        "\\u0022",
    ] {
        for inside in ["", "user:", "KEY=", "a b ", "line\\n", "\x1b[31m"] {
            let text = format!(
                "{outside}{}",
                BASE64_STANDARD.encode(format!("{inside}{token}"))
            );
            assert!(redact(&[], &text, 3).contains(MASK), "{text}");
        }
    }
}

#[test]
fn a_line_that_starts_no_secret_is_not_delayed() {
    let mut redactor = Redactor::new(["sk-12345678"]);
    for last in '!'..='~' {
        let line = format!("data: waiting {last}\n");
        assert_eq!(redactor.push(line.as_bytes()), line.as_bytes());
    }
}

#[test]
fn one_line_of_a_multi_line_secret_is_masked() {
    let mut redactor = Redactor::new(["{\nAAAABBBBCCCC\n}"]);
    assert_eq!(redactor.push(b"} AAAABBBBCCCC\n"), b"} [redacted]\n");
}
