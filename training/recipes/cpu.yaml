# Teaches a very small model to read evidence, on a machine without a GPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
lora: {rank: 16, alpha: 32, top_layers: 16}
prompts: {room: 400, terse: true, blind: 0.9, renamed: 0.9}
observer:
  warm_start: {prompts: 480, batch: 3, learning_rate: 1.5e-3}
  grpo: {prompts: 240, group: 8, batch: 32, learning_rate: 2.0e-4}
evolver:
  warm_start: {prompts: 60, batch: 3, learning_rate: 7.0e-4}
  grpo: {prompts: 24, group: 6, batch: 24, learning_rate: 1.0e-4}
measure: {incidents: 100, at_most: 110, samples: 4}
