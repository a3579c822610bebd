//! Spending against budget, for each client and each project of the approved config.

use super::Board;
use crate::model::names::Name;
use crate::model::project::ProjectId;
use crate::model::spend::Spender;
use crate::planner::budgets::BudgetUse;

impl Board {
    /// In order of name. A client with no budget is among them.
    pub fn client_budgets(&self) -> impl Iterator<Item = (&Name, &BudgetUse)> {
        let all = self.budgets.iter();
        all.filter_map(|(spender, used)| match spender {
            Spender::Client(name) => Some((name, used)),
            _ => None,
        })
    }

    /// In order of name. A project with no budget is among them.
    pub fn project_budgets(&self) -> impl Iterator<Item = (&ProjectId, &BudgetUse)> {
        let all = self.budgets.iter();
        all.filter_map(|(spender, used)| match spender {
            Spender::Project(id) => Some((id, used)),
            _ => None,
        })
    }
}
