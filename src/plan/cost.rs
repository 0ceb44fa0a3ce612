//! How stacks are ranked: by each penalty in turn, then by age.

use std::ops::Add;

use crate::stack::Component;

/// From the one that weighs most to the one that weighs least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::FromRepr)]
pub enum Penalty {
    /// A required rule or a build's need is broken. Only the explanation of a conflict ever has these.
    Violation,
    Caution,
    /// Not the environment's earlier pick.
    Changed,
    /// Older than it could be, where `latest` was asked for.
    NotLatest,
    NotInstalled,
    Unsuggested,
    /// Later in the user's own `--from` list.
    AskedOrder,
    Compiled,
    NoChecksum,
    /// Its build needs a program that this machine lacks.
    MissingTool,
    NotCudaAware,
    DefaultOrder,
    OtherCompiler,
    /// Where a suggestion can't be kept, how many minor releases lie between.
    FarFromSuggested,
}

const PENALTIES: usize = <Penalty as strum::EnumCount>::COUNT;
/// After the penalties come the ages of what was asked for, the ages of what that needs, and the tie-break.
const LENGTH: usize = PENALTIES + 2 * AGES + 1;
/// Each component has its own age, up to this many. Any more share the last one.
const AGES: usize = 20;

/// Compared field by field, and additive, so the sum of each part's least cost bounds the whole from below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost([u16; LENGTH]);

impl Cost {
    pub const ZERO: Self = Self([0; LENGTH]);
    pub const INFINITE: Self = Self([u16::MAX; LENGTH]);

    pub fn of(penalty: Penalty, amount: impl Into<usize>) -> Self {
        Self::at(penalty as usize, amount.into())
    }

    /// `age` counts the newer releases that could have been chosen.
    pub fn of_age(component: Component, asked_for: bool, age: usize) -> Self {
        Self::at(PENALTIES + usize::from(!asked_for) * AGES + component.index().min(AGES - 1), age)
    }

    pub fn tie_break(position: usize) -> Self {
        Self::at(LENGTH - 1, position)
    }

    fn at(index: usize, amount: usize) -> Self {
        let mut cost = Self::ZERO;
        cost.0[index] = amount.try_into().unwrap_or(u16::MAX);
        cost
    }

    /// The weightiest penalty in which this differs from `other`, if it is the worse for it.
    pub fn first_loss_to(&self, other: &Self) -> Option<Penalty> {
        let index = (0..PENALTIES).find(|index| self.0[*index] != other.0[*index])?;
        Penalty::from_repr(index).filter(|_| self.0[index] > other.0[index])
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_add(other.0[index])))
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::ZERO, Add::add)
    }
}
