# The reference recipe of arXiv:2603.03378, for two A100s of 80 GB. It has never been run.
model: Qwen/Qwen3-14B
gpus: 2
vllm_memory: 0.45
lora: {rank: 64, alpha: 128}
prompts: {room: 3000}
observer:
  grpo: {prompts: 400, group: 4, batch: 16, micro_batch: 2, epochs: 3, learning_rate: 1.0e-5, beta: 0.04}
evolver:
  grpo: {prompts: 200, group: 4, batch: 16, micro_batch: 2, epochs: 3, learning_rate: 1.0e-5, beta: 0.04}
measure: {incidents: 100, samples: 5}
