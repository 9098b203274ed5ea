# Shows in minutes that every stage works. Its adapters are of no use.
model: HuggingFaceTB/SmolLM2-135M-Instruct
history: false
lora: {rank: 16, alpha: 32, top_layers: 12}
prompts: {room: 400, terse: true, blind: 0.8, renamed: 0.8}
observer:
  warm_start: {prompts: 48, batch: 2, learning_rate: 1.5e-3}
  grpo: {prompts: 8, group: 4, batch: 8, learning_rate: 1.0e-4}
evolver:
  warm_start: {prompts: 16, batch: 2, learning_rate: 1.0e-3}
  grpo: {prompts: 6, group: 4, batch: 8, learning_rate: 1.0e-4}
measure: {incidents: 4, at_most: 4, samples: 2}
