use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::terminal::{BOLD, heading, paint, say};
use super::{GlobalArgs, json};
use crate::app::catalog::{self, AddOptions, AddOutcome, CATALOG, Entry, Item};
use crate::base::problem::refuse;
use crate::model::layout::CONFIG;

/// List the built-in tools, the starter agents and the recipes, or add one to the config
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// `add AGENT [--kind KIND] [--as NAME]`, `add TOOL --agent AGENT [--url URL]` or
    /// `add RECIPE [--as NAME] [--url URL] [--folder FOLDER]` commits it, for you to approve
    Add {
        name: String,
        #[command(flatten)]
        options: AddOptions,
    },
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    match args.action {
        Some(Action::Add { name, options }) => add(global, &name, &options)?,
        None => list(args.json),
    }
    Ok(ExitCode::SUCCESS)
}

fn add(global: &GlobalArgs, name: &str, options: &AddOptions) -> Result<()> {
    let entry = catalog::find(name)?;
    match catalog::add(&mut global.open()?, entry, options)? {
        AddOutcome::Committed(paths) => {
            say!("Committed {}.", paths.join(" and "));
            say!("It takes effect once you have read it and signed: agentlab approve --trunk");
            Ok(())
        }
        AddOutcome::NeedsPerson(instructions) => {
            say!("Add {instructions}");
            refuse!(
                "that part of {CONFIG} is written on one line, so it was left alone",
                "add the lines above by hand"
            )
        }
    }
}

fn list(as_json: bool) {
    let (agents, tools): (Vec<_>, Vec<_>) = CATALOG
        .iter()
        .partition(|entry| matches!(entry.item, Item::Agent { .. }));
    let (recipes, tools): (Vec<_>, Vec<_>) = tools
        .into_iter()
        .partition(|entry| matches!(entry.item, Item::Recipe(_)));
    if as_json {
        json::print(&json!({
            "version": json::VERSION,
            "agents": describe(&agents),
            "tools": describe(&tools),
            "recipes": describe(&recipes),
        }));
    } else {
        print_entries("Starter agents: `agentlab catalog add NAME`", &agents);
        print_entries("Tools: `agentlab catalog add NAME --agent AGENT`", &tools);
        print_entries(
            "Recipes for targets: `agentlab catalog add NAME --as TARGET`",
            &recipes,
        );
    }
}

fn describe(entries: &[&Entry]) -> Vec<Value> {
    entries
        .iter()
        .map(|entry| json!({"name": entry.name, "about": entry.about}))
        .collect()
}

fn print_entries(title: &str, entries: &[&Entry]) {
    heading(title);
    for entry in entries {
        let name = paint(BOLD, format!("{:16}", entry.name));
        say!("  {name}  {}", entry.about);
    }
}
