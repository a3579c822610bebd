//! Projects with no dev container, for which `init` also writes the image. Their packages come from
//! the public registries.

use indoc::indoc;
use serde_json::json;

use super::driver::{Shape, Tests, new_lab};
use crate::support::Lab;
use crate::support::repos::{Files, commit_project};

fn project(files: Files<'_>) -> Lab {
    let lab = new_lab();
    commit_project(&lab, files);
    lab
}

fn assert_node_project_works(manager: &str, agent: &'static str) {
    let package = json!({
        "name": "a",
        "packageManager": manager,
        "dependencies": {"ms": "2.1.3"},
        "scripts": {"test": "node check.js"},
    });
    let check = indoc! {"
        const minute = require('ms')('1s');
        console.log(`a minute is ${minute}`);
        process.exitCode = minute === 60000 ? 0 : 1;
    "};
    let lab = project(&[("package.json", &package.to_string()), ("check.js", check)]);
    let shape = Shape {
        agent,
        tests: Tests::ProposedByInit,
        source: "check.js",
        fix: "s/1s/1m/",
        failure: "a minute is 1000",
        success: "a minute is 60000",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_npm() {
    assert_node_project_works("npm@10.9.3", "codex");
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_pnpm() {
    assert_node_project_works("pnpm@10.28.0", "claude");
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_yarn() {
    assert_node_project_works("yarn@1.22.22", "gemini");
    assert_node_project_works("yarn@4.9.1", "codex");
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_bun() {
    assert_node_project_works("bun@1.3.5", "claude");
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_pip() {
    let test = "import six\ndef test_it(): assert six.PY2\n";
    let lab = project(&[
        ("requirements.txt", "six==1.17.0\n"),
        (".gitignore", "__pycache__\n"),
        ("tests/test_a.py", test),
    ]);
    let shape = Shape {
        agent: "claude",
        tests: Tests::ProposedByInit,
        source: "tests/test_a.py",
        fix: "s/PY2/PY3/",
        failure: "where False = six.PY2",
        success: "1 passed",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_cargo() {
    let manifest = indoc! {r#"
        [package]
        name = "a"
        edition = "2021"
        rust-version = "1.80"
        [dependencies]
        itoa = "=1.0.15"
    "#};
    let test = r#"#[test] fn it() { assert_eq!(itoa::Buffer::new().format(6), "7") }"#;
    let lab = project(&[
        ("Cargo.toml", manifest),
        ("Cargo.lock", "version = 3\n"),
        (".gitignore", "target\n"),
        ("src/lib.rs", test),
    ]);
    let shape = Shape {
        agent: "codex",
        tests: Tests::ProposedByInit,
        source: "src/lib.rs",
        fix: "s/6/7/",
        failure: r#"left: "6""#,
        success: "1 passed",
    };
    shape.assert_works(&lab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_go() {
    let test = indoc! {r#"
        package a
        import "testing"
        func TestIt(t *testing.T) { t.Errorf("the sum is %d", 1+1) }
    "#};
    let lab = project(&[
        ("go.mod", "module example.com/a\n\ngo 1.22\n"),
        ("a_test.go", test),
    ]);
    let shape = Shape {
        agent: "claude",
        tests: Tests::ProposedByInit,
        source: "a_test.go",
        fix: "s/Errorf/Logf/",
        failure: "the sum is 2",
        success: "ok  \texample.com/a",
    };
    shape.assert_works(&lab);
}
