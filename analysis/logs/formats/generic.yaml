# `key=value`, `key: value`, `key value` and JSON Lines. Every other format builds on this one.
priority: 0

# Keys are matched in lower case, with `_` between words, and without a leading `train/` or a
# trailing unit. A key that starts with ^ is a regular expression.
keys:
  step: ['^(global_|opt(im(izer)?)?_|current_)?(step|iter|iteration|update)(_num|_idx|_count)?', steps, it, itr, num_updates, batch_idx]
  epoch: [epoch, ep]
  tokens: ['^(total_|consumed_|num_|n_|trained_|seen_|cum_)?(input_)?(tokens|toks)(_seen|_total|_trained|_processed|_consumed)?']
  tokens_per_step: ['^(tokens|toks?)_(per_)?(step|iter|iteration|update)', batch_tokens]
  tokens_per_s: ['^(global_|total_|overall_)?((tokens?|toks?)_(per_)?(s|secs?|second)|tps|tokps)', wps, t/s]
  tokens_per_s_k: ['^k(tokens?|toks?)_(per_)?(s|sec)', ktps]
  device_tokens_per_s:
    - '^((tokens?|toks?)_(per_)?(s|secs?|second)|tps)_(per_)?(gpu|device|rank|chip)'
    - '^(tokens?|toks?)_(per_)?(gpu|device)_(per_)?(s|secs?|second)(_tgs)?'
    - '^(per_)?(gpu|device)_((tokens?|toks?)_(per_)?(s|secs?|second)|tps)'
    - tgs
  samples_per_s: ['^(samples?|examples?|ex|images?|imgs?|seqs?|sequences)_(per_)?(s|secs?|second)']
  steps_per_s: ['^(steps?|its?|iters?|iterations?|batch(es)?)_(per_)?(s|secs?|second)']
  step_time:
    - dt
    - '^(step|iter|iteration|batch)_(time|duration)'
    - '^(elapsed_)?(time|s|secs?|seconds)_(per_)?(step|it|iter|iteration|batch)'
    - '^(step|iter)_(secs?|seconds)'
    - step_s
  step_time_ms: ['^ms_(per_)?(step|it|iter|iteration|batch)', '^(step|iter)_ms']
  elapsed: ['^(train|training|total|wall|cumulative)_(time|seconds)', wall, wallclock, runtime]
  time: [time, elapsed, elapsed_time, time_elapsed, took]
  mean_step_time: [step_avg, '^(avg|average|mean)_(dt|(step|iter)_time)']
  mean_tokens_per_s: ['^(avg|average|mean)_(throughput_)?((tokens?|toks?)_(per_)?(s|secs?|second)|tps)', tps_avg]
  mean_samples_per_s: ['^(running_)?(avg|average|mean)_samples_(per_)?(s|secs?|second)']
  loss: ['^(lm_|total_|ce_|nll_|step_|batch_|running_|smooth(ed)?_|(avg|mean)_(train_)?)?loss', loss_train, loss_step, loss_total]
  bpb: [bpb, bits_per_byte]
  perplexity: [ppl, perplexity]
  accuracy: [acc, accuracy]
  val_loss: ['^(val|valid|validation|eval|dev|test)_(lm_)?loss(_epoch)?', '^loss_(val|valid|validation|eval|test)']
  val_bpb: ['^(val|valid|validation|eval|dev|test)_(bpb|bits_per_byte)', '^bpb_(val|valid|eval)']
  val_perplexity: ['^(val|valid|validation|eval|dev|test)_(ppl|perplexity)']
  val_accuracy: ['^(val|valid|validation|eval|dev|test)_(acc|accuracy)(_epoch)?']
  ignore: ['^(best|min|max|lowest|target|initial|final|last|prev)_\w*loss', '^(val|eval)\w*_loss_step']
  other_val_loss: ['^(val|valid|validation|eval|test)_(\w+_loss|loss_dataloader_idx_\d+)']
  other_loss: ['^train_\w+_loss(_step)?']
  peak_allocated:
    - '^(gpu_|cuda_)?(peak|max)_((gpu_|cuda_)?(mem|memory|vram)_)?alloc(ated)?(_mem|_memory)?'
    - '^(mem|memory|vram)_(peak|max)_alloc(ated)?'
  peak_reserved:
    - '^(gpu_|cuda_)?(peak|max)_((gpu_|cuda_)?(mem|memory|vram)_)?reserved(_mem|_memory)?'
    - '^(mem|memory|vram)_(peak|max)_reserved'
  peak_memory:
    - '^(peak|max)_(gpu_|cuda_)?(mem|memory|vram)(_usage|_used|_consumption)?'
    - '^(gpu_|cuda_)?(mem|memory|vram)_(peak|max)'
    - '^(gpu|cuda)_(peak|max)_(mem|memory)'
  allocated: ['^((gpu_|cuda_)?(mem|memory|vram)_)?alloc(ated)?(_mem|_memory)?']
  reserved: ['^((gpu_|cuda_)?(mem|memory|vram)_)?reserved(_mem|_memory)?']
  memory: ['^(gpu_|cuda_|device_)?(mem|memory|vram)(_usage|_used)?']
  host_memory: ['^(host|cpu)_(mem|memory)', '^(peak_|max_)?rss']

lines:
  # A tqdm bar with metrics behind it, unless they name the step themselves.
  - '\|\s*{step}/{total_steps} \[(?!.*\b(?:step|iter)=)(?=.*\b(?:loss|train_loss|bpb|tps)=)'
  # `Epoch: [3][ 40/500]` and `Iter(train) [ 40/500]`.
  - '(?:Epoch(?:\(train\))?:? *\[{epoch}\]|Iter\(train\)) *\[{step}/{total_steps}\]'

validation:
  - '(?i)\b(?:mode|phase|split|stage|type|kind|event)["'']?\s*[:=]\s*["'']?(?:val|valid\w*|eval|evaluat\w+|test|dev)\b'
  - '(?i)(?<![\w/=.-])(?:val|valid\w*|eval|evaluat\w+)[\]):|,@ ]+(?:(?:at|results?|epoch\W*\d+)\W+)*(?:global.)?(?:step|iter|iteration)\b'
  - '(?i)\b(?:step|iter)\W+[\d/,]+\W+(?:val|valid\w*|eval|evaluation)[\]):|, ](?!.*train)'
  - '(?i)^\W*(?:val|valid|validation|validating|eval|evaluation|evaluating|testing)(?:[\]):|]| +(?:\||epoch|dataloader))'

skip:
  # Source code and arguments that a trainer prints above its log.
  - '^\s*(?:# |def |assert |raise |return |if .*:$|except\b)|\b(?:print\w*|Namespace|add_argument|logg(?:er|ing)\.\w+)\('
  - '^ {4,}[\w.]+ [-+*/]?= '
  - '(?i)\b(?:sav|checkpoint|resum|load|restor).{0,80}\b(?:at|from|for) (?:global.)?(?:step|iter)'
  # The batches of an evaluation or of a compiler's warm-up are not training steps.
  - '(?i)\b(?:val|valid\w*|eval\w*|warm.?up) (?:step|iter)\W+\d+ ?/ ?\d+'
  - '^(?:Val|Eval|Test|Sanity)[\w ]*: +\d+%\|'
  # A progress bar without metrics may be counting anything.
  - '^[^={]*\d%\|[^=]*\]\s*$'
  # A JSON object that was cut short.
  - '^\{"[^}]*$'
  - '^wandb: +(?!Run summary)'

end:
  - '(?i)\b(?:training (?:is )?(?:complete|finished|done)|(?:finished|done) training|stopping.early|early stopping)'

failures:
  - {match: 'DUE TO TIME LIMIT', status: timeout, reason: the scheduler's time limit ended the job, final: true}
  - {match: 'DUE TO (?:PREEMPTION|JOB REQUEUE)', status: preempted, reason: the scheduler took the job's resources}
  - {match: 'DUE TO NODE FAILURE', status: crashed, reason: a node failed, final: true}
  - {match: 'CANCELLED AT ', status: cancelled, reason: the job was cancelled, final: true}
  - {match: 'KeyboardInterrupt\s*$', status: cancelled, reason: the trainer was interrupted}
  - status: oom
    match: 'OutOfMemoryError:|(?:CUDA|HIP|XPU|backend|error:|Error:) [oO]ut of memory|^out of memory$|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED:|\[metal::malloc\]'
    reason: the device ran out of memory (lower the batch size)
  - status: oom
    match: 'oom[-_]kill|OOM Killed|Out Of Memory|MemoryError(?::|$)|can''t allocate memory|std::bad_alloc'
    reason: the host ran out of memory
  - status: diverged
    match: 'oss (?:is|became|diverged to) (?:NaN|nan|inf|not finite)\b|(?:NaN|on-finite) loss (?:detected|encountered|at step)|found NaN in'
    reason: the loss became NaN
  - {match: 'Exception ignored|--- Logging error ---', status: ignored}
  - {match: 'Watchdog caught collective operation timeout', status: crashed, reason: a collective operation timed out}
  - {match: 'Traceback \(most recent call last\)|ChildFailedError|terminate called ', status: crashed, vague: true}
  - match: '(?:failed \(exitcode: |exits with return code = |[eE]xited with (?:exit )?code )(?P<exit_code>-?\d+)'
    status: crashed
    vague: true
  # An exception, behind at most a rank's prefix or a time.
  - {match: '^(?:\S{1,40}[:\]] ){0,3}(?:\[\w+\]:)*[\w.]{0,80}(?:[a-z]Error|[A-Z]{2}Error|Exception)(?:: |$)', status: crashed}
  - {match: 'Segmentation fault|Bus error|Fatal Python error|\(core dumped\)|\[CUDA ERROR\]|(?:^|\d )Killed(?:\s\s|$)', status: crashed}
