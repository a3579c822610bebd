//! The daemon is killed before and after each step of a delivery.

use std::fs;

use serde_json::Value;

use super::{GiteaRepo, give_git_the_password, work};
use crate::support::lab::text;
use crate::support::servers::Gitea;
use crate::support::{Lab, has, lacks};

const PUSH: &str = "project push";
const PULL_REQUEST: &str = "project pull request";
const RECORD: &str = "delivery record";

pub const DELIVERY_EFFECTS: [&str; 3] = [PUSH, PULL_REQUEST, RECORD];
/// The tests of issues kill the daemon around each of these.
pub const TICKET_EFFECTS: [&str; 3] = ["ticket record", "ticket answer", "ticket close"];

/// The fail points before and after each effect, at the time that it is given with.
pub fn points_around(effects: &[(&str, usize)]) -> Vec<String> {
    let mut points = Vec::new();
    for (effect, time) in effects {
        points.push(format!("before {effect}#{time}"));
        points.push(format!("after {effect}#{time}"));
    }
    points
}

/// Runs `count` tasks, `t0` and so on, as far as review.
fn add_tasks(lab: &Lab, count: usize) {
    for number in 0..count {
        let id = format!("t{number}");
        lab.script(&id, "project: api", &work(&id, "Words."));
    }
    lab.up_once();
}

#[track_caller]
pub fn crash(lab: &Lab, point: &str) {
    let ran = lab.up_until_crash(point);
    assert_eq!(ran.code, None, "{point} was not reached: {ran:?}");
}

/// Has git itself log each time that it is started, since a remote does not see a repeated push.
fn trace_git(lab: &Lab) {
    let trace = lab.beside("trace").display().to_string();
    lab.git(&["config", "--global", "trace2.normalTarget", &trace]);
}

/// How many pushes agentlab has started.
fn pushes(lab: &Lab) -> usize {
    let trace = fs::read_to_string(lab.beside("trace")).unwrap();
    let is_push = |line: &&str| line.contains(" start ") && line.contains(" push --quiet ");
    trace.lines().filter(is_push).count()
}

fn lab_with_project(gitea: &Gitea) -> Lab {
    let lab = Lab::new().with_secrets(&[("TOKEN", &gitea.bot_token)]);
    give_git_the_password(gitea, &lab);
    trace_git(&lab);
    lab
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_pull_request_is_pushed_once_and_opened_once() {
    let gitea = Gitea::start();
    let lab = lab_with_project(&gitea);
    let api = GiteaRepo::new(&gitea, &lab, "acme", "api");
    lab.add_project("api", &api.config());
    let points = points_around(&[(PUSH, 1), (RECORD, 1), (PULL_REQUEST, 1), (RECORD, 2)]);
    add_tasks(&lab, points.len());

    for (number, point) in points.iter().enumerate() {
        let id = format!("t{number}");
        lab.approve(&[&id]);
        crash(&lab, point);
        lab.up_once();
        assert_eq!(pushes(&lab), number + 1, "{point}");
        let pull = api.only_pull_from(&id);
        has(lab.expect(&id, "delivered"), text(&pull["html_url"]));
        has(lab.git(&["log", "-1"]), text(&pull["head"]["sha"]));
    }

    // A revision is one more push, and opens nothing.
    for (number, point) in points_around(&[(PUSH, 1), (RECORD, 1)]).iter().enumerate() {
        let id = format!("t{number}");
        lab.run(&["revise", &id, "Once more."]).ok();
        lab.up_once();
        lab.approve(&[&id]);
        crash(&lab, point);
        lab.up_once();
        assert_eq!(pushes(&lab), points.len() + number + 1, "{point}");
        let pull = api.only_pull_from(&id);
        has(lab.expect(&id, "delivered"), text(&pull["html_url"]));
        let commits = format!("rev-list --count origin/trunk..origin/{id}");
        assert_eq!(api.owner.git(&commits), "2");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_a_client_closes_before_the_daemon_is_back_stays_closed() {
    let gitea = Gitea::start();
    let lab = lab_with_project(&gitea);
    let api = GiteaRepo::new(&gitea, &lab, "acme", "api");
    lab.add_project("api", &api.config());
    add_tasks(&lab, 2);

    for id in ["t0", "t1"] {
        lab.approve(&[id]);
        crash(&lab, &format!("after {PULL_REQUEST}#1"));
        api.close(&api.only_pull_from(id));
        if id == "t1" {
            api.call("ops", "DELETE", "/branches/t1", Value::Null)
                .json();
        }
        lab.up_once();
        let pull = api.only_pull_from(id);
        has(lab.expect(id, "failed"), text(&pull["html_url"]));
    }
    assert_eq!(pushes(&lab), 2);
    lacks(api.owner.refs(), "refs/heads/t1");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_merge_is_pushed_once() {
    let gitea = Gitea::start();
    let lab = lab_with_project(&gitea);
    let api = GiteaRepo::new(&gitea, &lab, "acme", "api");
    lab.add_project("api", &format!("deliver: merge, {}", api.config()));
    let points = points_around(&[(PUSH, 1), (RECORD, 1)]);
    add_tasks(&lab, points.len());

    for (number, point) in points.iter().enumerate() {
        let id = format!("t{number}");
        let base = api.owner.git("rev-parse origin/trunk");
        lab.approve(&[&id]);
        crash(&lab, point);
        lab.up_once();
        lab.expect(&id, "done");
        assert_eq!(pushes(&lab), number + 1, "{point}");
        let result = api.owner.git("rev-parse origin/trunk");
        let line = format!("Lands: api {base} {result}");
        has(lab.git(&["log", "-1"]), &line);
    }
    assert_eq!(api.get("/pulls?state=all").to_string(), "[]");
}

#[test]
#[ignore = "needs a Docker engine"]
fn merges_under_one_signature_each_reach_the_project_once_and_in_order() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    trace_git(&lab);
    let points = points_around(&[(PUSH, 1), (RECORD, 1), (PUSH, 2)]);
    for (round, point) in points.iter().enumerate() {
        let first = format!("first{round}");
        let second = format!("second{round}");
        for id in [&first, &second] {
            lab.script(id, "project: shop", &format!("touch {id}"));
        }
        lab.up_once();
        lab.approve(&[&first, &second]);
        crash(&lab, point);
        lab.up_once();
        assert_eq!(pushes(&lab), 2 * (round + 1), "{point}");
        assert_eq!(
            shop.git("log -2 --reverse --format=%s origin/trunk"),
            format!("Task {first}\nTask {second}")
        );
        lab.expect(&first, "done");
        lab.expect(&second, "done");
    }
}
