//! Rules, address classes, environments and the decision. Time and DNS answers are arguments.
