# Whatever is here: a CUDA GPU, else an Apple GPU, else the CPU.
device: auto
