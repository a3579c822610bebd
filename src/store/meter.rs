//! What each run has spent, as the broker measured it.

use anyhow::Result;
use parking_lot::Mutex;

use super::database::{Database, from_json, parsed};
use crate::model::spend::{Account, Spend, Usage};

impl Database {
    /// Returns what was spent on the tasks whose ids match the glob `tasks`.
    pub fn spend(&self, tasks: &str) -> Result<Spend> {
        let query = "SELECT task, run, agent, quarter, model, usage FROM spend WHERE task GLOB ?";
        let mut statement = self.connection().prepare_cached(query)?;
        let mut rows = statement.query([tasks])?;
        let mut spend = Spend::default();
        while let Some(row) = rows.next()? {
            let account = Account {
                task: parsed(row, 0)?,
                run: parsed(row, 1)?,
                agent: parsed(row, 2)?,
            };
            let line = (parsed(row, 3)?, row.get(4)?);
            spend.revise(&account, &line, Usage::default(), from_json(row, 5)?);
        }
        Ok(spend)
    }

    pub fn save_spend(&mut self, account: &Account, spend: &Mutex<Spend>) -> Result<()> {
        self.atomically(|| {
            // The figures are read under the database's lock, so that of two saves the later never
            // writes older ones.
            let lines: Vec<_> = spend
                .lock()
                .lines(account)
                .map(|(line, usage)| (line.clone(), *usage))
                .collect();
            for ((quarter, model), usage) in lines {
                let values = [
                    account.task.to_string(),
                    account.run.to_string(),
                    account.agent.to_string(),
                    quarter.to_string(),
                    model,
                    serde_json::to_string(&usage)?,
                ];
                self.execute("REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }
}
