//! What an artifact tells reports and profilers.

use einjit_ir::Specialized;

use super::Artifact;
use super::routines::{FunctionId, RoutineId};
use crate::description::Description;

impl Artifact {
    /// Its kernels, with their schedules. It was made from `program`.
    pub fn describe(&self, program: &Specialized) -> Description {
        let schedule = |[whole, _]: [RoutineId; 2]| {
            let routine = self.routines.get(whole);
            format!("function {}: {}", routine.leaves[0].0, routine.schedule)
        };
        self.plan.describe(program, self.scratch_bytes(), self.kernel_routines().map(schedule))
    }

    /// Makes [`Self::define`] name each function after `owner` and the first kernel that uses it.
    pub fn name_functions(&mut self, owner: &str, description: &Description) {
        let mut users: Vec<Vec<usize>> = vec![Vec::new(); self.routines.functions()];
        for (number, routines) in self.kernel_routines().enumerate() {
            for &FunctionId(function) in routines.iter().flat_map(|&routine| &self.routines.get(routine).leaves) {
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
