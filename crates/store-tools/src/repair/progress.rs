/// How far a long job has got.
#[derive(Clone, Copy, Debug)]
pub struct StageProgress {
    pub stage: &'static str,
    pub done: u64,
    /// 0 if the stage cannot tell.
    pub total: u64,
}
