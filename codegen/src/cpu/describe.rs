//! What an artifact tells reports and profilers.

use einjit_ir::Specialized;

use super::Artifact;
use super::functions::Function;
use crate::description::Description;

impl Artifact {
    /// Its kernels, with their schedules. It was made from `program`.
    pub fn describe(&self, program: &Specialized) -> Description {
        let functions = self.functions();
        let schedule = |(leaves, text): (Vec<Function>, _)| format!("function {}: {text}", functions.number(leaves[0]));
        self.plan.describe(program, self.scratch_bytes(), self.table.kernel_schedules(&self.routines).map(schedule))
    }

    /// Makes [`Self::define`] and [`Self::link`] name each function after `owner` and the first kernel that uses it.
    pub fn name_functions(&mut self, owner: &str, description: &Description) {
        let functions = self.functions();
        let mut users: Vec<Vec<usize>> = vec![Vec::new(); functions.count()];
        for (number, (leaves, _)) in self.table.kernel_schedules(&self.routines).enumerate() {
            for function in leaves.into_iter().map(|leaf| functions.number(leaf)) {
                if users[function].last() != Some(&number) {
                    users[function].push(number);
                }
            }
        }
        let name = |(function, users): (usize, &Vec<usize>)| {
            let Some(&number) = users.first() else { return format!("{owner}: between kernels, function {function}") };
            let kernel = &description.kernels[number];
            let others = if users.len() > 1 { format!(" and {} alike", users.len() - 1) } else { String::new() };
            format!("{owner}: k{number} {} {}{others}, function {function}", kernel.title, kernel.loops)
        };
        self.names = users.iter().enumerate().map(name).collect();
    }
}
