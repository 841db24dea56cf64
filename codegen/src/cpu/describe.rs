//! What an artifact tells reports and profilers.

use einjit_ir::Specialized;

use super::Artifact;
use super::functions::Function;
use super::routines::RoutineId;
use crate::description::Description;

impl Artifact {
    /// Its kernels, with their schedules. It was made from `program`.
    pub fn describe(&self, program: &Specialized) -> Description {
        let functions = self.functions();
        let schedule = |[whole, _]: [RoutineId; 2]| {
            format!("function {}: {}", functions.number(Function::Leaf(whole, 0)), self.routines.get(whole).schedule)
        };
        self.plan.describe(program, self.scratch_bytes(), self.kernel_routines().map(schedule))
    }

    /// Makes [`Self::define`] and [`Self::link`] name each function after `owner` and the first kernel that uses it.
    pub fn name_functions(&mut self, owner: &str, description: &Description) {
        let functions = self.functions();
        let leaves =
            |id| (0..self.routines.get(id).schedule.leaf_count()).map(move |variant| Function::Leaf(id, variant));
        let mut users: Vec<Vec<usize>> = vec![Vec::new(); functions.count()];
        for (number, routines) in self.kernel_routines().enumerate() {
            for function in routines.into_iter().flat_map(leaves).map(|leaf| functions.number(leaf)) {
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

    fn kernel_routines(&self) -> impl Iterator<Item = [RoutineId; 2]> {
        self.calls.iter().flatten().copied()
    }
}
