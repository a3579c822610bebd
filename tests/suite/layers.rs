//! Holds the source to the layers that `docs/contributing/architecture.md` describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::files_in;

/// A module imports only those before it, so no two modules can import each other.
const LAYERS: [&str; 15] = [
    "base",
    "protocol",
    "model",
    "git",
    "store",
    "gate",
    "planner",
    "runtime",
    "agents",
    "broker",
    "app",
    "integrations",
    "daemon",
    "web",
    "cli",
];

/// What a module must not import even though it comes earlier.
const EXCEPTIONS: [(&str, &[&str]); 4] = [
    ("protocol", &["base"]),
    ("store", &["git"]),
    ("planner", &["git"]),
    ("runtime", &["git", "gate", "planner"]),
];

/// These modules do no I/O and do not read the clock.
const PURE_MODULES: [&str; 2] = ["model", "planner"];

/// It is a test, which writes a page of the manual.
const MANUAL_GENERATOR: &str = "config/reference.rs";

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn may_import(module: &str, other: &str) -> bool {
    let is_excepted = EXCEPTIONS
        .iter()
        .any(|(name, forbidden)| *name == module && forbidden.contains(&other));
    let mut earlier = LAYERS.iter().take_while(|layer| **layer != module);
    other == module || (earlier.any(|layer| *layer == other) && !is_excepted)
}

/// The top-level modules that a file names. `depth` is how many `super::` lead to the crate's root.
/// A grouped import, `crate::{…}`, comes back as `{`, which no module may import.
fn imports(code: &str, depth: usize) -> BTreeSet<String> {
    let root = format!("(?:crate::|(?:super::){{{depth}}})");
    let pattern = Regex::new(&format!(r"{root}(\w+|\{{)")).unwrap();
    let mut names = BTreeSet::new();
    for line in code.lines() {
        if line.trim_start().starts_with("//") {
            continue;
        }
        for found in pattern.captures_iter(line) {
            let name = &found[1];
            if LAYERS.contains(&name) || found[0].starts_with("crate") {
                names.insert(name.to_owned());
            }
        }
    }
    names
}

fn rust_files_of(module: &str) -> Vec<PathBuf> {
    let files = files_in(&source_folder().join(module), "rs");
    assert!(!files.is_empty(), "{module} has no source");
    files
}

fn depth_of(file: &Path) -> usize {
    let parts = file.strip_prefix(source_folder()).unwrap().iter().count();
    if file.ends_with("mod.rs") {
        parts - 1
    } else {
        parts
    }
}

#[test]
fn every_module_of_the_library_is_a_layer() {
    let library = fs::read_to_string(source_folder().join("lib.rs")).unwrap();
    let declarations = library.lines().filter_map(|line| line.strip_prefix("mod "));
    let modules: Vec<&str> = declarations
        .map(|name| name.trim_end_matches(';'))
        .collect();
    assert_eq!(modules, LAYERS);
}

#[test]
fn a_module_imports_only_the_layers_before_it() {
    let mut violations = Vec::new();
    for module in LAYERS {
        for file in rust_files_of(module) {
            let code = fs::read_to_string(&file).unwrap();
            for other in imports(&code, depth_of(&file)) {
                if !may_import(module, &other) {
                    violations.push(format!("{} imports {other}", file.display()));
                }
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn the_model_and_the_planner_do_no_io() {
    let effects = Regex::new(r"std::(fs|process)\b|TcpStream|tokio::|clock::now").unwrap();
    for module in PURE_MODULES {
        for file in rust_files_of(module) {
            if file.ends_with("tests.rs") || file.ends_with(MANUAL_GENERATOR) {
                continue;
            }
            let code = fs::read_to_string(&file).unwrap();
            let before_tests = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
            assert_eq!(effects.find(before_tests), None, "in {}", file.display());
        }
    }
}

#[test]
fn an_import_from_a_later_layer_is_found_however_it_is_written() {
    for code in ["use crate::cli::main;", "super::super::cli::main()"] {
        assert_eq!(imports(code, 2), BTreeSet::from(["cli".to_owned()]));
    }
    assert!(!may_import("git", "cli"));
    assert!(!may_import("git", "{"));
    assert!(!may_import("runtime", "git"));
    assert!(may_import("gate", "git"));
}
