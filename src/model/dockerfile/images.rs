//! The images that a Dockerfile starts from, copies from or mounts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Dockerfile;

/// `$NAME`, `${NAME}` or `${NAME:-DEFAULT}`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})").expect("the pattern is valid")
});

impl Dockerfile {
    /// `args` are those that the build is given.
    pub fn images(&self, args: &BTreeMap<String, String>) -> Vec<String> {
        let mut values = BTreeMap::new();
        let lines = self.global_args.iter();
        for word in lines.flat_map(|line| line.split_whitespace()) {
            let (name, default) = word.split_once('=').unwrap_or((word, ""));
            let value = match args.get(name) {
                Some(given) => given.clone(),
                None => expand(default, &values),
            };
            values.insert(name, value);
        }

        let mut images = Vec::new();
        for (position, stage) in self.stages.iter().enumerate() {
            for written in &stage.uses {
                let name = expand(written, &values);
                let is_number = name.parse().is_ok_and(|number: usize| number < position);
                let is_stage = self.position(&name).is_some_and(|other| other < position);
                if !is_number && !is_stage && name != "scratch" {
                    images.push(name);
                }
            }
        }
        images
    }
}

fn expand(word: &str, values: &BTreeMap<&str, String>) -> String {
    let value_of = |found: &Captures<'_>| {
        let group = |number| found.get(number).map(|part| part.as_str());
        let name = group(1).or(group(2)).unwrap_or_default();
        match values.get(name) {
            Some(value) if !value.is_empty() => value.clone(),
            _ => group(3).unwrap_or_default().to_owned(),
        }
    };
    let unquoted = word.replace(['"', '\''], "");
    VARIABLE.replace_all(&unquoted, value_of).into_owned()
}
