# github.com/openai/parameter-golf: modded-nanogpt's lines, with bits per byte and a time cap.
detect: 'step:\d+/\d+ val_loss:\S+ val_bpb:|batch_tokens[:=]\d+ |^\d+/\d+ (?:train|val)_loss: |final_\w+ val_loss:\S+ val_bpb:'
priority: 2
records: '^(?!.*stopping_early).*?\bstep: ?\d+/\d+|^\d+/\d+ \w+_loss:|^final_\w+ val_loss:'
keys:
  elapsed: t
  mean_step_time: avg
lines:
  # These entries' tok/s is a mean since the start.
  - '^{step}/{total_steps} \w+_loss:(?:.* tok/s: {mean_tokens_per_s})?'
  - '(?:^|\s|train_)batch_tokens[:=]{tokens_per_step}(?:\s|$)'
  - 'peak memory allocated: {peak_allocated}'
end: ['stopping_early: ', 'peak memory allocated: \d', 'final_\w+ val_loss:\d']
needs_end: true
