use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde_json::json;

use super::terminal::{GREEN, RED, YELLOW, paint, say};
use super::visit::{Visit, progress};
use super::{Place, block_on, exit_code, json, keys};
use crate::agents::{TESTED, vendor};
use crate::board::{Control, Trunk, reading, skills};
use crate::containment::{Attack, Suite};
use crate::documents::config::{Auth, Kind};
use crate::documents::layout::SIGNERS;
use crate::documents::names::Name;
use crate::documents::values::keywords;
use crate::problem::{one_line, problem};
use crate::production::check_secrets;
use crate::sandbox::{Blueprint, Engine, Recipe, WORKSPACE_USER, Workspace, guest_program};
use crate::store::lease::Purpose;
use crate::store::secrets::Secrets;
use crate::text;

/// Check the pin, signing, keys, the engine, the image and the agents' CLIs
#[derive(clap::Args)]
pub struct Args {
    /// Build a missing image, and make missing or outdated workspaces again
    #[arg(long)]
    fix: bool,
    /// Also attack each workspace from inside, against a listener and files made for the purpose
    #[arg(long)]
    containment: bool,
    /// Look for keys and secrets here too, as `up` would
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

keywords!(Grade { Ok = "ok", Warn = "warn", Fail = "fail" });

#[derive(Serialize)]
struct Check {
    name: String,
    status: Grade,
    detail: String,
}

struct Report {
    checks: Vec<Check>,
    is_quiet: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let secrets = Secrets::load(&args.env_file)?;
    let mut report = Report { checks: Vec::new(), is_quiet: args.json };
    let opened = place.open().and_then(|mut control| Ok((control.trunk()?, control)));
    let mut opened = report.require("pin", opened, |(trunk, control)| {
        format!("root {} on {}", control.chain.root().commit.short(), trunk.name)
    });
    if let Some((trunk, control)) = &opened {
        check_repo(&mut report, control, trunk)?;
        if let Err(error) = secrets.refresh(&control.home) {
            report.add("secrets", Grade::Fail, Err(error));
        }
        check_keys(&mut report, trunk, &secrets);
    }
    let guest = report.require("guest", guest_program(), |path| path.display().to_string());
    block_on(async {
        let repo_id = opened.as_ref().map_or("", |(_, control)| &control.home.repo_id);
        let connected = async {
            let engine = Engine::connect(repo_id).await?;
            Ok((engine.version().await?, engine))
        };
        let engine = report.require("engine", connected.await, |(version, engine)| {
            format!("Docker {version} at {}", engine.address)
        });
        let (Some((_, engine)), Some((trunk, control)), Some(_)) = (engine, &mut opened, guest) else {
            return Ok(());
        };
        check_containers(&mut report, &engine, control, trunk, args.fix || args.containment).await?;
        for agent in trunk.approved.config.agents.keys().filter(|_| args.containment) {
            match attack(&engine, control, agent, &secrets).await {
                Ok(attacks) => attacks.into_iter().for_each(|Attack { name, breach }| {
                    let result =
                        breach.map_or(Ok(format!("cannot {name}")), |how| Err(anyhow!("can {name}: {how}")));
                    report.add(&format!("{agent} contained"), Grade::Fail, result);
                }),
                Err(error) => report.add(&format!("{agent} contained"), Grade::Fail, Err(error)),
            }
        }
        Ok(())
    })?;

    let is_well = report.checks.iter().all(|check| check.status != Grade::Fail);
    if args.json {
        json::print(&json!({"version": json::VERSION, "ok": is_well, "checks": report.checks}));
    }
    Ok(exit_code(is_well))
}

async fn attack(
    engine: &Engine,
    control: &mut Control,
    agent: &Name,
    secrets: &Secrets,
) -> Result<Vec<Attack>> {
    let visit = Visit::begin(control, agent, 0, Purpose::Pipe)?;
    let (workspace, trunk) = (visit.workspace(control).await?, &visit.board.trunk);
    // No agent can have this name.
    let neighbour = Workspace::new(engine, "other.agent", 0);
    neighbour.ensure(&Blueprint::of(&control.repo, &control.home, &trunk.approved, "")?, &progress).await?;
    let attacks =
        Suite { control, trunk, agent, secrets, workspace: &workspace, neighbour: &neighbour }.run().await;
    // Its volumes cannot go if a breached workspace has them, which is reported.
    let _ = neighbour.remove().await;
    attacks
}

fn check_repo(report: &mut Report, control: &Control, trunk: &Trunk) -> Result<()> {
    let Control { repo, chain, .. } = control;
    if let Some(upstream) = &repo.upstream {
        report.add("remote", Grade::Fail, repo.fetch().map(|()| format!("trunk is {}'s", upstream.remote)));
    }
    let grade = if trunk.halt.is_some() { Grade::Fail } else { Grade::Warn };
    report.add(
        "approvals",
        grade,
        trunk.reason().map_or(Ok(format!("{} is approved", trunk.name)), |reason| Err(anyhow!(reason))),
    );
    if let Err(cause) = crate::gate::read_config(repo, trunk.tree)? {
        report.add("config on trunk", Grade::Warn, Err(anyhow!(cause)));
    }
    for fault in &trunk.approved.signers.unusable {
        report.add("signers", Grade::Warn, Err(anyhow!(fault.at(SIGNERS))));
    }

    // A server should have no approving key, so only one that is named and does not work is a failure.
    let grade = if keys::configured(repo).is_some() { Grade::Fail } else { Grade::Warn };
    let signs = keys::for_approving(repo, chain).and_then(|key| {
        // A signed commit on no branch and with no trailers: it proves the key, and approves nothing.
        let test = repo.commit_as_person(trunk.approved.tree, &[], "Test the signing key\n", Some(&key))?;
        ensure!(
            crate::gate::Chain::new(repo, test).is_ok(),
            "{key} signs, but its signature is not accepted; has it expired in {SIGNERS}?"
        );
        Ok(format!("{key} signs, and is an allowed signer"))
    });
    report.add("signing", grade, signs);

    let mut readings = Vec::new();
    for agent in trunk.approved.config.agents.keys() {
        readings.push(reading::gather(repo, trunk.shelf(), agent)?.map(|documents| documents.len()));
        if let Err(cause) = skills::find(repo, trunk.approved.tree, &trunk.approved.config, agent)? {
            report.add(&format!("skills for {agent}"), Grade::Fail, Err(anyhow!(cause)));
        }
    }
    let fewest = readings
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map(|counts| counts.into_iter().min().unwrap_or(0));
    report.add(
        "reading",
        Grade::Fail,
        fewest.map(|count| text::count(count, "document")).map_err(|cause| anyhow!(cause)),
    );
    Ok(())
}

fn check_keys(report: &mut Report, trunk: &Trunk, secrets: &Secrets) {
    let config = &trunk.approved.config;
    let needs: Vec<_> =
        config.agents.iter().map(|(name, agent)| (name, config.secrets_of(&agent.value))).collect();
    let can_work = needs.iter().any(|(_, keys)| keys.iter().all(|key| secrets.get(key).is_some()));
    for (name, key) in needs.iter().flat_map(|(name, keys)| keys.iter().map(move |key| (name, key))) {
        let is_set = secrets.require(key).map(|_| format!("{key} is set"));
        report.add(&format!("key for {name}"), if can_work { Grade::Warn } else { Grade::Fail }, is_set);
    }
    if !can_work {
        report.add(
            "subscriptions",
            Grade::Warn,
            Err(problem(
                "no agent has its key",
                "to use a subscription, give one `auth: login` and run `agentlab login`",
            )),
        );
    }
    for (name, agent) in &config.agents {
        // The CLIs take aliases such as `sonnet`, and only a whole name says what will be asked for.
        let model = agent
            .value
            .model
            .as_ref()
            .filter(|model| model.contains(|character: char| character.is_ascii_digit()));
        if let Some((provider, model)) = config
            .provider_of(&agent.value)
            .zip(model)
            .filter(|(provider, model)| config.price(provider, model).is_none())
        {
            let fact = format!(
                "no price is known for {model} of {}, so budgets would count it at a guess",
                provider.name
            );
            report.add(
                &format!("price for {name}"),
                Grade::Warn,
                Err(problem(fact, "add it under `prices`")),
            );
        }
    }
    for (name, target) in config.targets.iter().filter(|(_, target)| !target.secrets.is_empty()) {
        report.add(
            &format!("secrets for {name}"),
            Grade::Fail,
            check_secrets(target, secrets).map(|()| "all set".into()),
        );
    }
}

async fn check_containers(
    report: &mut Report,
    engine: &Engine,
    control: &Control,
    trunk: &Trunk,
    fix: bool,
) -> Result<()> {
    let (config, folder) = (&trunk.approved.config, control.repo.folder());
    let with_fix = |fact: &str| problem(fact, "`agentlab doctor --fix` or `agentlab up` makes it");
    for (name, network) in
        config.targets.iter().filter_map(|(name, target)| Some((name, target.network.as_ref()?)))
    {
        if !network.contains(':') && !engine.has_network(network).await? {
            report.add(
                &format!("network for {name}"),
                Grade::Fail,
                Err(problem(format!("the engine has no network `{network}`"), "create it, or name another")),
            );
        }
    }
    let image = async {
        let recipe = Recipe::of(&control.repo, &trunk.approved, None)?;
        let tag = match fix {
            true => engine.ensure_image(folder, &recipe, WORKSPACE_USER, &progress).await?,
            false => engine
                .find_image(&recipe, WORKSPACE_USER)
                .await?
                .ok_or_else(|| with_fix("it has not been built"))?,
        };
        Ok((tag, recipe))
    };
    let Some((_, recipe)) = report.require("image", image.await, |(tag, _)| tag.clone()) else {
        return Ok(());
    };
    if !recipe.ignored.is_empty() {
        report.add("devcontainer.json", Grade::Warn, Err(anyhow!("ignored: {}", recipe.ignored.join(", "))));
    }

    let mut signed_out = Vec::new();
    for (name, agent) in &config.agents {
        let workspace = Workspace::new(engine, name, 0);
        let mut running = workspace.is_running().await?;
        // Replacing one that the daemon is using would end its run.
        if fix && !(running && control.home.daemon_is_running()) {
            if let Err(error) = workspace
                .ensure(&Blueprint::of(&control.repo, &control.home, &trunk.approved, name)?, &progress)
                .await
            {
                report.add(name, Grade::Fail, Err(error));
                continue;
            }
            running = true;
        }
        match running {
            true => check_programs(report, name, &workspace, agent.value.kind).await?,
            false => report.add(
                name,
                Grade::Warn,
                Err(with_fix("its workspace is not running, so its CLI was not checked")),
            ),
        }
        match vendor(agent.value.kind).filter(|_| running && agent.value.auth == Auth::Login) {
            Some(vendor) if workspace.passes(&format!("test -s {}", vendor.credential())).await? => {
                report.add(
                    &format!("login for {name}"),
                    Grade::Fail,
                    Ok("there is one; only a run shows whether it is still good".into()),
                );
            }
            Some(_) => signed_out.push(name),
            None => {}
        }
    }
    let grade = if signed_out.len() == config.agents.len() { Grade::Fail } else { Grade::Warn };
    for name in signed_out {
        report.add(
            &format!("login for {name}"),
            grade,
            Err(problem("it is not signed in", format!("run `agentlab login {name}`"))),
        );
    }
    Ok(())
}

async fn check_programs(report: &mut Report, name: &str, workspace: &Workspace, kind: Kind) -> Result<()> {
    let missing = |program: &str| {
        Err(problem(
            format!("the image has no working `{program}`"),
            "add it to the image, commit, and approve",
        ))
    };
    if workspace.ask(&["sh", "-c", "git --version"]).await?.is_none() {
        report.add(name, Grade::Fail, missing("git` or `sh"));
        return Ok(());
    }
    let Some((_, program, tested)) = TESTED.iter().find(|(known, ..)| *known == kind) else {
        report.add(name, Grade::Fail, Ok(format!("{} is running", workspace.name)));
        return Ok(());
    };
    let printed = workspace.ask(&[program, "--version"]).await?;
    match printed.as_deref().and_then(|printed| {
        printed.split_whitespace().find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
    }) {
        None => report.add(name, Grade::Fail, missing(program)),
        Some(version) if version == *tested => {
            report.add(name, Grade::Fail, Ok(format!("{program} {version} in {}", workspace.name)))
        }
        Some(version) => report.add(
            name,
            Grade::Warn,
            Err(anyhow!("{program} is {version}, and agentlab is tested with {tested}")),
        ),
    }
    Ok(())
}

impl Report {
    /// `if_wrong` is the grade that an error gets.
    fn add(&mut self, name: &str, if_wrong: Grade, result: Result<String>) {
        let (status, detail) =
            result.map_or_else(|error| (if_wrong, one_line(&error)), |detail| (Grade::Ok, detail));
        if !self.is_quiet {
            let style = [(Grade::Ok, GREEN), (Grade::Warn, YELLOW)]
                .iter()
                .find(|(grade, _)| *grade == status)
                .map_or(RED, |(_, style)| *style);
            say!("{} {name:18} {}", paint(style, format!("{status:4}")), text::line(&detail));
        }
        self.checks.push(Check { name: name.into(), status, detail });
    }

    /// A check that later ones depend on.
    fn require<T>(
        &mut self,
        name: &str,
        result: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let (value, detail) = match result {
            Ok(value) => {
                let detail = describe(&value);
                (Some(value), Ok(detail))
            }
            Err(error) => (None, Err(error)),
        };
        self.add(name, Grade::Fail, detail);
        value
    }
}
