//! `agentlab usage` by client, project and label, by month, and as CSV.

use serde_json::json;

use super::{PAID_AGENT, costs_by, greeting_model, lab_with, spending};
use crate::support::{Lab, has, lacks};

/// The rows of CSV, with its header first.
fn parse_csv(text: &str) -> Vec<Vec<String>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.has_headers(false).from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

/// Puts one call that cost this much in the meter.
fn add_call(lab: &Lab, at: &str, model: &str, dollars: f64) {
    let database = rusqlite::Connection::open(lab.state().join("state.db")).unwrap();
    let usage = json!({"requests": 1, "usd": dollars}).to_string();
    let insert = "INSERT INTO spend VALUES ('work', ?1, 'script', ?1, ?2, ?3)";
    database.execute(insert, [at, model, &usage]).unwrap();
}

#[test]
#[ignore = "needs a Docker engine"]
fn every_way_to_add_up_comes_to_the_same_total() {
    let model = greeting_model();
    let lab = lab_with(&model, PAID_AGENT);
    lab.project("api", "acme", "");
    lab.project("shop", "globex", "");
    lab.script("two", "project: api\nlabels: [urgent, Bug]", &spending(1));
    lab.script("one", "project: shop\nlabels: [bug]", &spending(2));
    lab.script("own", "", &spending(4));
    lab.up_once();

    let by_client = ["null 4.0", r#""acme" 1.0"#, r#""globex" 2.0"#];
    assert_eq!(costs_by(&lab, "client", &["--month"]), by_client);
    let by_project = ["null 4.0", r#""api" 1.0"#, r#""shop" 2.0"#];
    assert_eq!(costs_by(&lab, "project", &[]), by_project);
    let by_label = ["null 4.0", r#""bug" 2.0"#, r#""bug + urgent" 1.0"#];
    assert_eq!(costs_by(&lab, "label", &[]), by_label);
    assert_eq!(costs_by(&lab, "agent", &[]), [r#""paid" 7.0"#]);
    assert_eq!(
        costs_by(&lab, "task", &["--client", "globex"]),
        [r#""one" 2.0"#]
    );
    let printed = lab.run(&["usage", "--month"]).ok();
    for part in [
        ": $7.00",
        "By client",
        "(no client)",
        "By project",
        "By model",
    ] {
        has(&printed, part);
    }

    let rows = parse_csv(
        &lab.run(&["usage", "--by", "client", "--month", "--csv"])
            .ok(),
    );
    let starts: Vec<String> = rows.iter().map(|row| row[..3].join(" ")).collect();
    let expected = [
        "client cost_usd requests",
        "(no client) 4 4",
        "acme 1 1",
        "globex 2 2",
    ];
    assert_eq!(starts, expected);
    let rows = parse_csv(&lab.run(&["usage", "--client", "acme", "--csv"]).ok());
    assert_eq!(rows.len(), 2);
    assert_eq!(
        rows[1][1..8].join("|"),
        "acme|api|two|bug + urgent|paid|claude-sonnet-4-5|1"
    );

    // A deleted task keeps the labels that it ran with, and a task that is there has today's.
    lab.sh(
        "git rm -q tasks/two.md; sed -i 's/.bug./[billing]/' tasks/one.md; git commit -qam Tidy",
    );
    let by_label = ["null 4.0", r#""billing" 2.0"#, r#""bug + urgent" 1.0"#];
    assert_eq!(costs_by(&lab, "label", &[]), by_label);
}

#[test]
fn a_month_begins_and_ends_in_the_configs_time_zone() {
    let lab = Lab::offline();
    lab.reconfigure("version: 1\n", "version: 1\ntimezone: Asia/Kathmandu\n");
    add_call(&lab, "2024-01-31T18:00:00Z", "m", 1.0);
    add_call(&lab, "2024-01-31T18:15:00Z", "m", 2.0);
    add_call(&lab, "2024-02-29T18:00:00Z", "m", 4.0);
    add_call(&lab, "2024-02-29T18:15:00Z", "m", 8.0);

    let usage = lab.json(&["usage", "--month", "2024-02"]);
    assert_eq!(usage["total"]["cost_usd"], 6.0);
    assert_eq!(usage["since"], "2024-02-01");
    assert_eq!(usage["until"], "2024-02-29");
    let printed = lab.run(&["usage", "--month", "2024-01"]).ok();
    has(&printed, "In 2024-01: $1.00");
    lacks(&printed, "By client");
    has(
        lab.run(&["usage", "--month", "2023-12"]).ok(),
        "No model was called in 2023-12.",
    );
}

#[test]
fn a_spreadsheet_takes_no_name_for_a_formula() {
    let lab = Lab::offline();
    let cells = [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "'=1"),
        (" =2", "' =2"),
        ("a;=1", "a;'=1"),
        ("a,\"b\"\r\n=c", "a,\"b\" =c"),
        ("modèle-日本", "modèle-日本"),
    ];
    for (name, _) in cells {
        add_call(&lab, "2024-02-10T00:00:00Z", name, 0.000_000_125);
    }
    let arguments = ["usage", "--by", "model", "--month", "2024-02", "--csv"];
    let output = lab.command("agentlab").args(arguments).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();

    assert!(
        text.starts_with("\u{feff}\"model\",\"cost_usd\","),
        "{text}"
    );
    assert_eq!(text.matches("\r\n").count(), cells.len() + 1);
    let rows = parse_csv(&text);
    for (_, cell) in cells {
        let row = rows.iter().find(|row| row[0] == cell);
        assert_eq!(row.expect(cell)[1], "0.000000125");
    }
}

#[test]
fn a_bad_month_or_an_unknown_client_is_refused_with_the_fix() {
    let lab = Lab::offline();
    lab.project("api", "acme", "");
    for command in ["usage", "report"] {
        for month in ["2027-13", "2027-1", "January", "2027-01-15", "202701", ""] {
            let ran = lab.run(&[command, "--client", "acme", "--month", month]);
            assert_eq!(ran.code, Some(2), "{ran:?}");
            has(ran.stderr, "is not a month; write it as YYYY-MM");
        }
        let error = lab.run(&[command, "--client", "acne", "--month"]).refused();
        has(&error, "no approved config has a client `acne`");
        has(&error, "did you mean acme?");
    }
    let future = lab.run(&["report", "--client", "acme", "--month", "9999-12"]);
    has(future.refused(), "9999-12 has not begun");
    let both = lab.run(&["usage", "--month", "--days", "3"]);
    has(both.stderr, "cannot be used with");
}
