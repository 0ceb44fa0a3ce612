//! The cost by which the solver ranks stacks: each penalty in turn, then each component's rank.

use std::ops::Add;

use strum::{EnumCount, FromRepr};

/// From the heaviest to the lightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, FromRepr)]
pub enum Penalty {
    /// No recipe installs these candidates together, so the stack is not even used to explain a conflict.
    Impossible,
    /// A required rule or a build's need is broken. Such a stack is used only to explain a conflict.
    Violation,
    Caution,
    /// The candidate is not the environment's earlier pick.
    Changed,
    /// `latest` was asked for, and a newer release exists.
    NotLatest,
    NotInstalled,
    Unsuggested,
    /// The source comes later in the user's own `--from` list.
    AskedOrder,
    Compiled,
    NoChecksum,
    /// The build needs a program that this machine lacks.
    MissingTool,
    NotCudaAware,
    DefaultOrder,
    OtherCompiler,
    /// The number of minor releases between the pick and a suggestion that cannot be followed.
    FarFromSuggested,
}

/// The number of components that are ranked separately. Any further components share the last slot.
const RANKS: usize = 20;
/// After the penalties come the ranks of the requested components, the ranks of their dependencies, and the tie-break.
const LENGTH: usize = Penalty::COUNT + 2 * RANKS + 1;

/// Costs are compared field by field. They are additive, so the sum of each level's least cost is a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost([u16; LENGTH]);

impl Cost {
    pub const ZERO: Self = Self([0; LENGTH]);

    pub fn of(penalty: Penalty, amount: impl Into<usize>) -> Self {
        Self::at(penalty as usize, amount.into())
    }

    /// `rank` counts the preferred alternatives, such as newer releases. An earlier `slot` weighs more.
    pub fn of_rank(slot: usize, is_requested: bool, rank: usize) -> Self {
        Self::at(Penalty::COUNT + usize::from(!is_requested) * RANKS + slot.min(RANKS - 1), rank)
    }

    pub fn tie_break(position: usize) -> Self {
        Self::at(LENGTH - 1, position)
    }

    fn at(index: usize, amount: usize) -> Self {
        let mut cost = Self::ZERO;
        cost.0[index] = amount.try_into().unwrap_or(u16::MAX);
        cost
    }

    /// The heaviest penalty in which the two costs differ, if this cost is the higher there.
    pub fn first_loss_to(&self, other: &Self) -> Option<Penalty> {
        let index = (0..Penalty::COUNT).find(|index| self.0[*index] != other.0[*index])?;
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
