mod acknowledging;
mod groups;
mod held_back;
mod operators;
mod pop;
mod positions;
mod retries;
mod sending;
