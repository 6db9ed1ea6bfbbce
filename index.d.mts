import * as api from './types/main.js';

export * from './types/main.js';
export default api;
