//! What the fuzzer calls: one function for each kind of parser. None may panic, whatever it is given.
//!
//! `fuzz/inputs/TARGET` has the inputs that each starts from, and those that once made it fail.

use futures_util::FutureExt;
use serde::de::DeserializeOwned;

use crate::broker::{UsageScanner, shell_actions};
use crate::gate::signers::Signers;
use crate::gate::trailers::{ENDORSES, SINCE, TREE};
use crate::gate::{Lands, ProjectCommit, TargetCommit, vet_agent_message};
use crate::git::parse_trailers;
use crate::model::config::Api;
use crate::model::every_parser::parse_as_everything;
use crate::protocol::frame;
use crate::protocol::message::{Collected, Event, Reply, Request};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("frames", frames),
    ("documents", parse_as_everything),
    ("trailers", trailers),
    ("signers", signers),
    ("usage", usage),
    ("shell", shell),
];

fn frames(bytes: &[u8]) {
    read_frames::<Event>(bytes);
    read_frames::<Reply<Option<Collected>>>(bytes);
    read_frames::<Request>(bytes);
}

fn read_frames<T: DeserializeOwned>(mut stream: &[u8]) {
    while let Some(Ok(_)) = frame::receive::<T>(&mut stream).now_or_never() {}
}

/// A message that an agent may write has no trailer that makes an approval.
fn trailers(bytes: &[u8]) {
    let message = String::from_utf8_lossy(bytes);
    let is_allowed = vet_agent_message(&message).is_ok();
    for trailer in parse_trailers(&message) {
        let is_key = |key: &&str| key.eq_ignore_ascii_case(&trailer.key);
        assert!(!(is_allowed && [SINCE, TREE, ENDORSES].iter().any(is_key)));
        let _ = trailer.value.parse::<Lands>();
        let _ = trailer.value.parse::<ProjectCommit>();
        let _ = trailer.value.parse::<TargetCommit>();
    }
}

fn signers(bytes: &[u8]) {
    let _ = Signers::parse(bytes);
}

/// A reply is counted the same however it is cut up.
fn usage(bytes: &[u8]) {
    for api in [Api::Anthropic, Api::OpenAi, Api::Gemini] {
        let read = |chunk_size: usize| {
            let mut scanner = UsageScanner::new(api);
            for chunk in bytes.chunks(chunk_size) {
                scanner.push(chunk);
            }
            scanner.finish();
            let reading = scanner.reading();
            let tokens: Vec<_> = reading.parts.iter().map(|part| part.tokens).collect();
            (tokens, reading.unreported_output, reading.is_final)
        };
        assert_eq!(read(7), read(usize::MAX));
    }
}

fn shell(bytes: &[u8]) {
    shell_actions(&String::from_utf8_lossy(bytes));
}

#[test]
fn every_input_that_is_kept_passes() {
    let inputs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs");
    for (name, target) in TARGETS {
        for file in std::fs::read_dir(inputs.join(name)).unwrap() {
            target(&std::fs::read(file.unwrap().path()).unwrap());
        }
    }
}
