# A short training of our PGA, as a demonstration
base: pga
source: {steps: 32000, test_steps: 2500}
method: {updates: 400, goal_trials: 5, driving_arenas: 10, driving_steps: 400}
