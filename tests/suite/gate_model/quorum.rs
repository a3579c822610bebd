//! The gate against a model of `docs/guides/quorum.md`, over generated histories.

use std::cell::RefCell;
use std::collections::BTreeSet;

use git2::{Oid, Repository};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;
use ssh_key::{HashAlg, LineEnding};

use super::key;
use crate::support::lab::{plan, text};
use crate::support::{Lab, array};

const KEYS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Rules {
    /// The person under whose name each key is listed.
    owners: [Option<u8>; KEYS],
    quorum: usize,
}

#[derive(Debug, Clone)]
enum Step {
    /// It runs a plan, and may bring new rules.
    Approve(Option<Rules>),
    /// It names one of the latest approvals.
    Endorse(Index),
}

struct Approval {
    id: Oid,
    rules: Rules,
    /// The approval that was in force when it was made.
    since: usize,
    keys: BTreeSet<usize>,
    is_in_chain: bool,
}

struct Model<'a> {
    git: &'a Repository,
    head: Oid,
    rules_at_head: Rules,
    approvals: Vec<Approval>,
    in_force: usize,
}

impl<'a> Model<'a> {
    fn new(git: &'a Repository) -> Self {
        let rules = Rules {
            owners: [Some(0), Some(0), Some(1), Some(2)],
            quorum: 2,
        };
        let head = write_commit(git, write_tree(git, rules), None, "Root\n", 0);
        let root = Approval {
            id: head,
            rules,
            since: 0,
            keys: BTreeSet::new(),
            is_in_chain: true,
        };
        Self {
            git,
            head,
            rules_at_head: rules,
            approvals: vec![root],
            in_force: 0,
        }
    }

    fn has_quorum(&self, approval: &Approval) -> bool {
        let before = self.approvals[approval.since].rules;
        let people: BTreeSet<u8> = approval
            .keys
            .iter()
            .filter_map(|key| before.owners[*key])
            .collect();
        people.len() >= before.quorum
    }

    fn play(&mut self, step: &Step, signer: usize) {
        let rules = self.approvals[self.in_force].rules;
        let is_listed = rules.owners[signer].is_some();
        let position = match step {
            Step::Approve(new_rules) => {
                let rules = new_rules.unwrap_or(rules);
                self.rules_at_head = rules;
                let tree = write_tree(self.git, rules);
                let since = self.approvals[self.in_force].id;
                let message = format!(
                    "Approve\n\nApproves-Since: {since}\nApproves-Tree: {tree}\nRuns: plans/a.md\n"
                );
                self.head = write_commit(self.git, tree, Some(self.head), &message, signer);
                if !is_listed {
                    return;
                }
                self.approvals.push(Approval {
                    id: self.head,
                    rules,
                    since: self.in_force,
                    keys: BTreeSet::new(),
                    is_in_chain: false,
                });
                self.approvals.len() - 1
            }
            Step::Endorse(index) => {
                let position = self.approvals.len() - 1 - index.index(self.approvals.len().min(3));
                let approval = &self.approvals[position];
                // A change that has been overtaken would fork the chain, which the other model covers.
                if !approval.is_in_chain && approval.since != self.in_force {
                    return;
                }
                let message = format!("Endorse\n\nEndorses: {}\n", approval.id);
                self.head = write_commit(
                    self.git,
                    self.git.find_commit(self.head).unwrap().tree_id(),
                    Some(self.head),
                    &message,
                    signer,
                );
                if !is_listed {
                    return;
                }
                position
            }
        };
        self.approvals[position].keys.insert(signer);
        let approval = &self.approvals[position];
        if !approval.is_in_chain && (approval.rules == rules || self.has_quorum(approval)) {
            self.approvals[position].is_in_chain = true;
            self.in_force = position;
        }
    }

    fn ids_of(&self, is_wanted: impl Fn(&Approval) -> bool) -> BTreeSet<String> {
        let wanted = self.approvals[1..]
            .iter()
            .filter(|approval| is_wanted(approval));
        wanted.map(|approval| approval.id.to_string()).collect()
    }
}

fn write_tree(git: &Repository, rules: Rules) -> Oid {
    let mut signers = String::new();
    for (number, owner) in rules.owners.into_iter().enumerate() {
        if let Some(person) = owner {
            signers += &format!(
                "person{person} {}\n",
                key(number).public_key().to_openssh().unwrap()
            );
        }
    }
    let config = format!(
        "version: 1\nagents: {{a: {{kind: claude}}}}\ntargets: {{production: {{quorum: {}}}}}\n",
        rules.quorum
    );
    super::tree_of_files(
        git,
        [
            (".agentlab/config.yaml", config),
            (".agentlab/allowed_signers", signers),
            ("plans/a.md", plan("true")),
        ],
    )
}

fn write_commit(
    git: &Repository,
    tree: Oid,
    parent: Option<Oid>,
    message: &str,
    signer: usize,
) -> Oid {
    let parent = parent.map_or(String::new(), |id| format!("parent {id}\n"));
    let who = "a <a@example.com> 1800000000 +0000";
    let text = format!("tree {tree}\n{parent}author {who}\ncommitter {who}\n\n{message}");
    let signature = key(signer).sign("git", HashAlg::Sha512, text.as_bytes());
    let signature = signature.unwrap().to_pem(LineEnding::LF).unwrap();
    git.commit_signed(&text, signature.trim_end(), None)
        .unwrap()
}

fn steps() -> impl Strategy<Value = Vec<(Step, usize)>> {
    let owners = prop::array::uniform4(prop::option::weighted(0.8, 0_u8..4));
    let rules = (owners, 1_usize..4).prop_map(|(mut owners, quorum)| {
        owners[0].get_or_insert(0);
        Rules { owners, quorum }
    });
    let step = prop_oneof![
        2 => prop::option::of(rules).prop_map(Step::Approve),
        3 => any::<Index>().prop_map(Step::Endorse),
    ];
    prop::collection::vec((step, 0..KEYS), 1..20)
}

fn values(list: &Value, field: &str) -> BTreeSet<String> {
    array(list)
        .iter()
        .map(|item| text(&item[field]).to_owned())
        .collect()
}

#[test]
fn the_gate_asks_for_exactly_the_signatures_that_the_model_does() {
    let lab = Lab::empty();
    lab.git(&["init", "--quiet", "--bare"]);
    let git = Repository::open(&lab.repo).unwrap();
    let seen = RefCell::new(BTreeSet::new());
    proptest!(super::repeatable(100), |(steps in steps())| {
        let mut model = Model::new(&git);
        for (step, signer) in &steps {
            model.play(step, *signer);
        }
        git.reference("refs/heads/main", model.head, true, "").unwrap();
        let root = model.approvals[0].id.to_string();
        let mut chain = values(&lab.json(&["verify", "--root", &root])["approvals"], "commit");
        chain.remove(&root);
        prop_assert_eq!(chain, model.ids_of(|approval| approval.is_in_chain));

        let awaited = model.ids_of(|approval| {
            let is_offered = approval.since == model.in_force && approval.rules == model.rules_at_head;
            !model.has_quorum(approval) && (approval.is_in_chain || is_offered)
        });
        let status = lab.json(&["status", "--root", &root]);
        prop_assert_eq!(values(&status["endorsements"], "approval"), awaited);
        for approval in &model.approvals[1..] {
            let changes_rules = approval.rules != model.approvals[approval.since].rules;
            seen.borrow_mut().insert((changes_rules, model.has_quorum(approval)));
        }
    });
    assert_eq!(
        seen.borrow().len(),
        4,
        "some kind of approval was never made"
    );
}
