//! Live runs, their tokens and their budgets.
