//! Which thread runs next: random, yet never the same schedule twice.

use super::steering::Steering;
use crate::rng::SeededRng;

/// A choice that some schedule has reached. Node 0 is the first; a child of 0 is not reached yet.
#[derive(Debug, Default)]
struct Node {
    children: Vec<usize>,
    /// Whether every schedule through here has been run.
    is_spent: bool,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    seed: u64,
    /// The generator, and how rarely a running thread is interrupted. Rare switches let one thread
    /// stall while another does a whole call; frequent ones mix the steps of two calls.
    random: Option<Box<(SeededRng, usize)>>,
    /// Choices to make first, from a saved failure.
    script: Vec<usize>,
    /// The choices made so far, where there was more than one ready thread.
    pub taken: Vec<usize>,
    /// Whether the same choices have led to different threads being ready: the tree then says
    /// nothing about which schedules are left.
    pub has_varied: bool,
    /// A plan that chooses in place of chance.
    pub steering: Option<Box<Steering>>,
    tree: Vec<Node>,
    /// The nodes of the choices made so far.
    trail: Vec<usize>,
}

impl Schedule {
    pub fn seeded(seed: u64) -> Self {
        Self::scripted(seed, Vec::new())
    }

    pub fn scripted(seed: u64, script: Vec<usize>) -> Self {
        Self {
            seed,
            random: None,
            script,
            taken: Vec::new(),
            has_varied: false,
            steering: None,
            tree: Vec::new(),
            trail: Vec::new(),
        }
    }

    pub fn steered(steering: Steering) -> Self {
        Self {
            steering: Some(Box::new(steering)),
            ..Self::seeded(0)
        }
    }

    /// The position of one of the `ready` threads. If `may_stay`, the first was running.
    pub fn pick(&mut self, ready: &[u32], may_stay: bool) -> usize {
        let Some(choice) = self.steering.as_mut().and_then(|plan| plan.pick(ready)) else {
            return self.choose(ready.len(), may_stay);
        };
        self.taken.extend((ready.len() > 1).then_some(choice));
        choice
    }

    /// One of `options` ready threads. If `may_stay`, option 0 is the one that was running.
    fn choose(&mut self, options: usize, may_stay: bool) -> usize {
        if options == 1 {
            return 0;
        }
        let (rng, switch_one_in) = &mut **self.random.get_or_insert_with(|| {
            let mut rng = SeededRng::new(self.seed);
            let switch_one_in = [1, 2, 4, 8, 16, 32][rng.below(6)];
            Box::new((rng, switch_one_in))
        });
        let stays = may_stay && rng.below(*switch_one_in) != 0;
        let drawn = if stays { 0 } else { rng.below(options) };
        let wanted = self.script.get(self.taken.len()).copied().unwrap_or(drawn);

        let node = self.current_node();
        self.has_varied |= ![0, options].contains(&self.tree[node].children.len());
        self.tree[node].children.resize(options, 0);
        let mut rotation = (0..options).map(|shift| (wanted % options + shift) % options);
        let choice = rotation.find(|&choice| !self.is_spent(self.tree[node].children[choice]));
        self.trail.push(node);
        self.taken.push(choice.unwrap_or(0));
        choice.unwrap_or(0)
    }

    fn is_spent(&self, child: usize) -> bool {
        child != 0 && self.tree[child].is_spent
    }

    fn current_node(&mut self) -> usize {
        if self.tree.is_empty() {
            self.tree.push(Node::default());
        }
        let Some((&parent, &choice)) = self.trail.last().zip(self.taken.last()) else {
            return 0;
        };
        if self.tree[parent].children[choice] == 0 {
            self.tree[parent].children[choice] = self.tree.len();
            self.tree.push(Node::default());
        }
        self.tree[parent].children[choice]
    }

    /// Prepares a schedule that differs from all earlier ones, or returns false if there is none.
    pub fn advance(&mut self, seed: u64) -> bool {
        let leaf = self.current_node();
        self.has_varied |= !self.tree[leaf].children.is_empty();
        self.tree[leaf].is_spent = true;
        while let Some(node) = self.trail.pop() {
            let all_spent = self.tree[node].children.iter().all(|&c| self.is_spent(c));
            self.tree[node].is_spent = all_spent;
        }
        (self.seed, self.random) = (seed, None);
        self.taken.clear();
        !self.tree[0].is_spent
    }
}
